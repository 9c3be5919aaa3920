"""Bundles, their export, and prediction with them."""
