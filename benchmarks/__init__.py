"""Every speed figure in docs/speed.md, with its baseline. Run `make benchmark`."""
