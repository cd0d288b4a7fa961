"""What hardware counters mean: formulas, sums that merge, profiles, bottlenecks and pass planning."""
