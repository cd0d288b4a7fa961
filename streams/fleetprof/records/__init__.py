"""The record kinds, defined once, and their two encodings: frames and JSON lines."""
