"""The TuSimple and CULane metrics."""
