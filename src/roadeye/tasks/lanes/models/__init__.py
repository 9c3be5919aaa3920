"""CLRNet and its losses. No other lane module imports torch."""
