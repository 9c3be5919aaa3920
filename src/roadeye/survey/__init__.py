"""From a drive's frames to metres of sealed crack for each road section."""
