"""Tuning, comparison and promotion."""
