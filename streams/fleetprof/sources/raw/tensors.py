"""The tensors of ops. Records are hashed, and only the few distinct lists are spelled out."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns, starts_run
from fleetprof.records.kinds import NO_ID
from fleetprof.sources.raw.layouts import TENSOR_WORDS
from fleetprof.sources.raw.lookups import NOWHERE, in_order, last_of, repeat_numbers

NO_TENSORS = 0

_FORMATS = {
    **dict(enumerate(("NCHW", "NHWC", "ND", "NC1HWC0", "FRACTAL_Z"))),
    **dict(enumerate(("NC1HWC0_C04", "FRACTAL_Z_C04", "CHWN"), 12)),
    **dict(
        enumerate(("NDHWC", "FRACTAL_ZZ", "FRACTAL_NZ", "NCDHW", "DHWCN", "NDC1HWC0", "FRACTAL_Z_3D"), 27)
    ),
    **{16: "HWCN", 35: "NC", 42: "NULL", 47: "NCL"},
}
_DTYPES = {
    **dict(enumerate(("FLOAT", "FLOAT16", "INT8", "INT32", "UINT8"))),
    **dict(enumerate(("INT16", "UINT16", "UINT32", "INT64", "UINT64", "DOUBLE", "BOOL", "STRING"), 6)),
    **{16: "COMPLEX64", 17: "COMPLEX128", NO_ID: "UNDEFINED"},
    **dict(enumerate(("DT_BF16", "DT_UNDEFINED", "DT_INT4", "DT_UINT1"), 27)),
    **dict(enumerate(("DT_HIFLOAT8", "DT_FLOAT8_E5M2", "DT_FLOAT8_E4M3FN"), 34)),
}
_WORDS = ("direction", "format", "dtype", *(f"dim{place}" for place in range(TENSOR_WORDS - 3)))


class TensorLists:
    """Takes the records of one layout as they are read, and then their ops."""

    def __init__(self) -> None:
        self._contents: list[Columns] = []
        self._parts = Columns.empty(tensors="u8", content="u8")

    def digest(self, records: Array) -> Array:
        """A hash of each record's tensors, which are kept under it."""
        words, counts = records["tensors"], records["count"]
        fitting = words.shape[1] // TENSOR_WORDS
        used = min(int(counts.max(initial=0)), fitting) * TENSOR_WORDS
        weights = _odd_numbers(words.shape[1] + 1)
        hashes: Array = np.einsum("ij,j->i", words[:, :used], weights[:used]) + counts * weights[-1]
        first = pl.Series(hashes).arg_unique().to_numpy()
        self._contents.append(Columns(content=hashes[first], count=counts[first], words=words[first]))
        return hashes

    def of_ops(self, records: Columns, op_count: int) -> Array:
        """For each op a hash of its tensors, from records with `op`, `stamp` and `content`.

        A long list goes on in further records with the same stamp. A later stamp replaces the list.
        """
        records = in_order(records.where(records["op"] != NOWHERE), "op")
        lists = np.full(op_count, NO_TENSORS, "u8")
        if starts_run(records["op"]).all():
            lists[records["op"]] = records["content"]
            contents = pl.Series(records["content"]).unique().to_numpy()
            self._parts = Columns(tensors=contents, content=contents)
            return lists
        newest = np.full(op_count, np.iinfo("i8").min)
        np.maximum.at(newest, records["op"], records["stamp"])
        records = records.where(records["stamp"] == newest[records["op"]])
        places = repeat_numbers(records["op"])
        np.add.at(lists, records["op"], records["content"] * _odd_numbers(places.max() + 1)[places])
        examples = np.zeros(op_count, bool)
        examples[pl.Series(lists).arg_unique().to_numpy()] = True
        records = records.where(examples[records["op"]])
        self._parts = Columns(tensors=lists[records["op"]], content=records["content"])
        return lists

    def spelled_out(self, older_release: bool) -> pl.DataFrame:
        """Each hash from `of_ops`, in `tensors`, with the six tensor fields of a task info."""
        contents = Columns.concat(self._contents)
        contents = contents.take(last_of(contents["content"], self._parts["content"]))
        fitting = contents["words"].shape[1] // TENSOR_WORDS
        record, place = np.nonzero(np.arange(fitting) < contents["count"][:, None])
        words = contents["words"].reshape(-1, fitting, TENSOR_WORDS)[record, place]
        tensors = pl.DataFrame(dict(zip(_WORDS, words.T, strict=True)))
        tensors = tensors.with_columns(tensors=pl.Series(self._parts["tensors"][record]))
        texts = {
            "shapes": _shape(),
            "dtypes": _named(pl.col("dtype"), _DTYPES),
            "formats": _format(older_release),
        }
        lists = (
            tensors.with_columns(**texts)
            .group_by("tensors")
            .agg(
                pl.col(part).filter(pl.col("direction") == direction).alias(f"{side}_{part}")
                for direction, side in enumerate(("input", "output"))
                for part in texts
            )
        )
        items = pl.exclude("tensors")
        return lists.with_columns(pl.when(items.list.len() > 0).then(items.list.join(";")))


def _odd_numbers(count: int) -> Array:
    """Weights for a hash: well mixed, and the same in every run."""
    numbers = np.arange(1, count + 1, dtype="u8") * np.uint64(0x9E3779B97F4A7C15)
    return (numbers ^ numbers >> 29) * np.uint64(0xD6E8FEB86659FD93) >> 1 << 1 | 1


def _named(code: pl.Expr, names: dict[int, str]) -> pl.Expr:
    return code.replace_strict(names, default=code.cast(pl.String), return_dtype=pl.String)


def _shape() -> pl.Expr:
    """A shape ends at its first zero."""
    dims = [pl.col(name) for name in _WORDS[3:]]
    kept = (pl.when(pl.min_horizontal(dims[: place + 1]) > 0).then(dim) for place, dim in enumerate(dims))
    return pl.concat_str(kept, separator=",", ignore_nulls=True).fill_null("")


def _format(older_release: bool) -> pl.Expr:
    code = pl.col("format")
    name = _named(code % 256, _FORMATS | ({2: "FORMAT_ND"} if older_release else {}))
    sub_format = code // 256 % 2**16
    spelled = pl.when(sub_format > 0).then(pl.format("{}:{}", name, sub_format)).otherwise(name)
    return pl.when(code == NO_ID).then(pl.lit("UNDEFINED")).otherwise(spelled)
