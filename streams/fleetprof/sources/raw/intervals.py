"""The host's timed calls. Nothing but lying inside one, on its thread, ties a record to an op or a model."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.errors import BadInputError
from fleetprof.sources.raw.layouts import API_EVENT
from fleetprof.sources.raw.lookups import NOWHERE, in_order, last_up_to
from fleetprof.sources.raw.slices import Slices, fields_of

MODEL_LEVEL, NODE_LEVEL, HCCL_LEVEL, RUNTIME_LEVEL = 15_000, 10_000, 5_500, 5_000
MAX_NESTING = 16

_POINT_EVENT = -1
_EVENT_IDENTITY = ("level", "type", "thread", "request", "item")


class Intervals:
    """The intervals of one level: `thread`, `stamp` (the beginning), `end`, `type` and `item`."""

    def __init__(self, rows: Columns, may_nest: bool) -> None:
        self.rows = _outer_first(rows.where(rows["end"] > rows["stamp"]))
        # Each layer lies inside the one before, and has no nesting of its own.
        self._layers: list[Columns] = []
        rest = Columns(**{name: self.rows[name] for name in ("thread", "stamp", "end")})
        rest = rest.adding(row=np.arange(len(rest)))
        while len(rest):
            if len(self._layers) == MAX_NESTING:
                raise BadInputError(f"the host's ops are nested over {MAX_NESTING} deep")
            inner = _is_inside_earlier(rest)
            self._layers.append(rest.where(~inner))
            rest = rest.where(inner & may_nest)

    def __len__(self) -> int:
        return len(self.rows)

    def around(self, records: Columns) -> Array:
        """For each record, the row of the innermost interval with begin < stamp <= end."""
        threads, stamps = records["thread"], records["stamp"]
        found = np.full(len(records), NOWHERE)
        for layer in self._layers:
            begun = last_up_to(layer["thread"], threads, np.searchsorted(layer["stamp"], stamps) - 1)
            np.copyto(found, layer["row"][begun], where=(begun != NOWHERE) & (stamps <= layer["end"][begun]))
        return found


def read_intervals(slices: Slices) -> dict[int, Intervals]:
    levels = (MODEL_LEVEL, NODE_LEVEL, HCCL_LEVEL)

    def decode(records: Array, _: bool) -> Columns:
        wanted = np.isin(records["level"].copy(), levels)
        return fields_of(records, *_EVENT_IDENTITY, "stamp", "end").where(wanted)

    events = slices.read(API_EVENT, decode)
    if (points := events["end"] == _POINT_EVENT).any():
        events = Columns.concat([events.where(~points), _joined_points(events.where(points))])
    return {level: Intervals(events.where(events["level"] == level), level == NODE_LEVEL) for level in levels}


def _joined_points(points: Columns) -> Columns:
    """Two point events that are alike are the ends of one interval."""
    opens = pl.int_range(pl.len()).over(_EVENT_IDENTITY) % 2 == 0
    rows = points.to_frame().sort("stamp").with_columns(end=pl.col("stamp").shift(-1).over(_EVENT_IDENTITY))
    return Columns.from_frame(rows.filter(opens).drop_nulls())


def _outer_first(rows: Columns) -> Columns:
    rows = in_order(rows, "stamp")
    tied = (rows["stamp"][1:] == rows["stamp"][:-1]).any()
    return rows.take(np.lexsort((~rows["end"], rows["stamp"]))) if tied else rows


def _is_inside_earlier(rows: Columns) -> Array:
    if (rows["end"][1:] > rows["end"][:-1]).all():
        return np.zeros(len(rows), bool)
    inside = pl.col("end") <= pl.col("end").cum_max().shift().over("thread")
    return rows.to_frame().select(inside.fill_null(False)).to_series().to_numpy()
