"""What the ledger's blocks are for, and which addresses they make valid."""

from dataclasses import replace

import polars as pl
import pyarrow as pa

from fleetprof.engine.memory.sums import latest_snapshots
from fleetprof.records.results import ORIGIN
from fleetprof.views.memory_rules import SOURCE_ORDER, layouts
from fleetprof.views.view import Selection, View
from fleetprof.wording import plural

_HOLDER_HEADERS = {
    "At": "moment",
    "Owner": "owner",
    "Purpose": "purpose",
    "Origin": "origin",
    "Blocks": "blocks",
    "Size": "bytes",
    "Share": "share_percent",
}


def _snapshots(selection: Selection, kind: str, *keys: str) -> pl.LazyFrame:
    """Only the newest is kept, so times choose the sessions and not the moment."""
    whole = replace(selection, since_ns=None, until_ns=None).by_device(kind)
    return latest_snapshots(whole, *keys).join(selection.scan("ledger").select("source"), "source", "semi")


def holders(selection: Selection) -> pl.LazyFrame:
    return _snapshots(selection, "memory_holder", "moment").filter(pl.col("blocks") > 0)


def memory_holders(selection: Selection, quantiles: bool) -> View:
    size, at_peak = pl.col("bytes"), pl.col("moment") == "peak"
    data = (
        holders(selection)
        # What is live at the end includes blocks that alias others, which have no sum.
        .with_columns(share_percent=pl.when(at_peak).then(100 * (size / size.sum().over("source", "moment"))))
        .sort(*SOURCE_ORDER, ~at_peak, -size, "owner", "purpose", "origin")
        .select(*ORIGIN, *_HOLDER_HEADERS.values(), time_ns="end_ns")
        .with_columns(pl.col("share_percent").fill_nan(None))
        .drop("source")
        .collect()
    )
    return View("Memory held at the peak, and last", data, *layouts(data, _HOLDER_HEADERS))


def memory_ranges(selection: Selection, quantiles: bool) -> View:
    snapshots = _snapshots(selection, "memory_ranges").filter(pl.col("count") > 0).collect()
    start = pl.col("range_starts")
    data = (
        snapshots.explode("range_starts", "range_sizes")
        .select(*ORIGIN, address=start, bytes="range_sizes")
        .with_columns(
            start=_hexadecimal(pl.col("address")), end=_hexadecimal(pl.col("address") + pl.col("bytes"))
        )
        .drop("source")
        .sort(*SOURCE_ORDER, "address")
    )
    notes = []
    if unlisted := int(snapshots["count"].sum()) - data.height:
        notes.append(
            f"Left out: {plural(unlisted, 'range')} at higher addresses. A report on files lists all."
        )
    if data.is_empty():
        notes.append("Ranges need live blocks with addresses, which PyTorch's memory tables do not have.")
    return View(
        "Valid memory ranges", data, *layouts(data, {"Start": "start", "End": "end", "Size": "bytes"}), notes
    )


def _hexadecimal(number: pl.Expr) -> pl.Expr:
    digits = number.cast(pl.Int64).map_batches(_big_endian, pl.Binary).bin.encode("hex")
    return "0x" + digits.str.replace(r"^0{1,15}", "")


def _big_endian(numbers: pl.Series) -> pl.Series:
    return pl.Series(pa.array(numbers.to_numpy().astype(">i8").view("V8"), pa.binary(8)).cast(pa.binary()))
