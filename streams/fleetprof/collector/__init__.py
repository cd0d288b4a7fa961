"""Watches folders, follows live jobs, and delivers their frames."""
