"""One module per DVC stage, and the records that the stages exchange."""
