"""The Delta table that holds every result, and the checkpoints beside it."""
