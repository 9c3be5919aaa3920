"""The route, order and chainage of each frame."""
