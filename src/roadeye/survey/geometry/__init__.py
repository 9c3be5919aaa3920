"""Camera models and lane positions."""
