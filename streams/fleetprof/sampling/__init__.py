"""Profiler windows from a running job, a few steps at a time."""
