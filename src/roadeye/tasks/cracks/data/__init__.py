"""Crack labels, preprocessing and training crops."""
