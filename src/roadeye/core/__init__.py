"""Errors, parameter models, metric counts, files, threads, console output and database URLs."""
