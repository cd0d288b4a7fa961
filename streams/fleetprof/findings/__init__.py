"""Regressions, stragglers, leaks, fallbacks and silent ranks, and the comparison behind `diff`."""
