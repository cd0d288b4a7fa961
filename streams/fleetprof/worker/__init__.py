"""Feeds the engine and commits what it yields, with or without a broker."""
