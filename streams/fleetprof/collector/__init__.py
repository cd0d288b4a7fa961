"""Delivers frames to Kafka."""
