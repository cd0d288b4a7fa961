"""Frames in, result rows out. No I/O, and the caller passes the time."""
