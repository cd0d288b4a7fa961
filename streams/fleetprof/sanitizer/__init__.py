"""Runs a command under mssanitizer's injection library, and publishes what the library reports."""
