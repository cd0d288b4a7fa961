"""Runs in Otava's own environment. Reads series as JSON, and writes each one's upward change points."""

import json
import sys

from otava.analysis import compute_change_points

if __name__ == "__main__":
    found = []
    for series in json.load(sys.stdin):
        points, _ = compute_change_points(series)
        changes = [(point.index, point.stats.forward_rel_change()) for point in points]
        found.append([(int(index), float(change)) for index, change in changes if change > 0])
    json.dump(found, sys.stdout)
