"""Joining components across frames, and measuring them."""
