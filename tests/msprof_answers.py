"""Compares our CSVs with msprof's own, within the precision that its files keep."""

import csv
import io
import math
from decimal import Decimal


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def assert_same_op_statistic(ours, theirs, ratios=True):
    def by_group(rows):
        return {(row["OP Type"], row["Core Type"]): row for row in rows}

    assert len(ours) == len(theirs) > 0
    ours, theirs = by_group(ours), by_group(theirs)
    assert ours.keys() == theirs.keys()
    for group, expected in theirs.items():
        count = int(expected["Count"])
        allowed = {
            "Count": 0,
            "Total Time(us)": 0.001 * math.sqrt(count) + 0.001,
            **dict.fromkeys(("Min Time(us)", "Avg Time(us)", "Max Time(us)"), 0.001),
            **({"Ratio(%)": 0} if ratios else {}),
            **({"Device_id": 0} if "Device_id" in expected else {}),
        }
        for column, tolerance in allowed.items():
            assert float(abs(Decimal(ours[group][column]) - Decimal(expected[column]))) <= tolerance, (
                group,
                column,
            )


def assert_same_op_summary(ours, theirs):
    assert len(ours) == len(theirs) > 0
    assert list(ours[0]) == list(theirs[0])
    for got, expected in zip(ours, theirs, strict=True):
        for column, cell in expected.items():
            if column == "Task Wait Time(us)":
                # msprof takes it from two starts, each rounded to a quarter of a microsecond.
                assert abs(float(got[column]) - float(cell)) <= 0.251
            else:
                assert got[column] == cell, column
