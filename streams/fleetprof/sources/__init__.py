"""One reader a format: profiler output in, records out."""
