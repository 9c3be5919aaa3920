"""Readers and writers of image, label, table and text files."""
