"""The tables, map layers and report of a survey."""
