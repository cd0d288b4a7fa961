"""Decodes the slices that the profiler writes, without msprof. `reader.py` has the flow."""
