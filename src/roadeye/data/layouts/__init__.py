"""Directory layouts of data sets: which label belongs to which image, and to which split."""
