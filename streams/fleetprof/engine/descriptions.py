"""Gives each distinct task description, and each signature, a small number."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, find
from fleetprof.records.kinds import NA, NO_ID, TASK_INFO
from fleetprof.records.results import SIGNATURE


def _known(column: str) -> pl.Expr:
    return pl.when(~pl.col(column).is_in([NA, ""])).then(pl.col(column))


# Releases spell the same format, data type and task type differently.
_SIGNATURE = {
    "op_type": _known("op_type").fill_null(NA),
    "task_type": _known("task_type").fill_null(NA).replace("HCCL", "COMMUNICATION"),
    "op_name": pl.when(_known("op_type").is_null()).then("op_name"),
    "input_shapes": _known("input_shapes").str.strip_chars('"'),
    "input_dtypes": _known("input_dtypes").str.replace_all(r"\bDT_", ""),
    "input_formats": _known("input_formats").str.replace_all(r"\bFORMAT_", ""),
}


class Interner:
    """A table of distinct rows that only grows."""

    def __init__(self, schema: pl.Schema) -> None:
        self.rows = pl.DataFrame(schema=schema)
        self._hashes: Array = np.empty(0, "u8")
        self._numbers: Array = np.empty(0, "i4")

    def numbers(self, rows: pl.DataFrame) -> Array:
        hashes = rows.hash_rows().to_numpy()
        places, known = find(self._hashes, hashes)
        if not known.all():
            unknown = np.flatnonzero(~known)
            firsts = unknown[np.sort(np.unique(hashes[unknown], return_index=True)[1])]
            merged = np.append(self._hashes, hashes[firsts])
            order = np.argsort(merged, kind="stable")
            self._numbers = np.append(self._numbers, np.arange(len(self._hashes), len(merged), dtype="i4"))[
                order
            ]
            self._hashes = merged[order]
            # Through Arrow, as a plain gather would keep the whole poll's strings alive.
            self.rows = pl.concat([self.rows, pl.DataFrame(rows[firsts].to_arrow())], rechunk=True)
            places = np.searchsorted(self._hashes, hashes)
        return self._numbers[places]


class Descriptions:
    def __init__(self) -> None:
        self._descriptions = Interner(pl.DataFrame(TASK_INFO.shared_schema.empty_table()).schema)
        self._signatures = Interner(pl.Schema(SIGNATURE))
        # By description number.
        self.signature: Array = np.empty(0, "i4")
        self.in_graph: Array = np.empty(0, bool)
        self.bytes: Array = np.empty(0, "i8")

    @property
    def rows(self) -> pl.DataFrame:
        return self._descriptions.rows

    @property
    def signatures(self) -> pl.DataFrame:
        return self._signatures.rows

    def numbers(self, descriptions: pl.DataFrame) -> Array:
        numbers = self._descriptions.numbers(descriptions)
        new = self.rows[len(self.signature) :]
        if new.height:
            facts = new.select(
                in_graph=(pl.col("model_id") != NO_ID) | (pl.col("op_state") == "static"),
                bytes=pl.sum_horizontal(pl.col(pl.String).str.len_bytes().fill_null(0) + 16),
            )
            self.signature = np.append(self.signature, self._signatures.numbers(new.select(**_SIGNATURE)))
            self.in_graph = np.append(self.in_graph, facts["in_graph"].to_numpy())
            self.bytes = np.append(self.bytes, facts["bytes"].to_numpy())
        return numbers

    def communication_signatures(self, ops: pl.DataFrame) -> Array:
        """Collectives are numbered one by one, so the name stands in for the type without its numbers."""
        name = pl.when(_known("op_type").is_null()).then(pl.col("op_name").str.replace(r"(_\d+){3}$", ""))
        given = {"op_type": _SIGNATURE["op_type"], "task_type": pl.lit("COMMUNICATION"), "op_name": name}
        blanks = dict.fromkeys(SIGNATURE, pl.lit(None, pl.String))
        return self._signatures.numbers(ops.select(**(blanks | given)))
