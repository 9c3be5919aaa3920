"""Data sets: samples, manifests, duplicates, splits, shards and their validation."""
