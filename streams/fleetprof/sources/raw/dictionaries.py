"""The host writes hashes and type numbers into its records, and their texts into two dictionaries."""

import polars as pl

from fleetprof.sources.raw.slices import Slices


def _entries(slices: Slices, name: str) -> pl.DataFrame:
    lines = pl.Series([slices.text(name)]).str.split("\n").explode().str.strip_suffix("\r")
    return lines.str.splitn(":", 2).struct.rename_fields(["key", "text"]).struct.unnest().drop_nulls()


class Dictionaries:
    def __init__(self, slices: Slices) -> None:
        hashes = _entries(slices, "additional.hash_dic")
        hashes = hashes.with_columns(pl.col("key").cast(pl.UInt64, strict=False)).drop_nulls()
        self._hashes = hashes.unique("key", keep="last")
        types = _entries(slices, "additional.type_info_dic").unique("key", keep="last")
        parts = pl.col("key").str.extract_groups(r"^(?<level>\d{1,5})_(?<number>\d{1,9})$").struct.unnest()
        self._types = types.select("text", parts.cast(pl.Int64)).drop_nulls()

    def text(self, hashes: pl.Expr) -> pl.Expr:
        """An unknown hash stands for itself, as in msprof."""
        return hashes.replace_strict(*self._hashes, default=hashes.cast(pl.String), return_dtype=pl.String)

    def knows(self, hashes: pl.Series) -> pl.Series:
        return hashes.is_in(self._hashes["key"].implode())

    def hashes_starting(self, prefix: str) -> list[int]:
        return self._hashes.filter(pl.col("text").str.starts_with(prefix))["key"].to_list()

    def type_names(self, level: int) -> dict[int, str]:
        return dict(self._types.filter(level=level).select("number", "text").iter_rows())
