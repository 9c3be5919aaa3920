"""Crack networks and their loss. No other crack module imports torch."""
