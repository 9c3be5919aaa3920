"""Per-frame prediction, locally or on Dask, and its journal."""
