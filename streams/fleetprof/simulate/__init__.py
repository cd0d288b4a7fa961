"""A synthetic fleet."""
