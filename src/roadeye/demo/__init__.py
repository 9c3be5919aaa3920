"""A seeded, generated road with known geometry."""
