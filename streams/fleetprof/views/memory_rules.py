"""What the memory views and metrics share: which component speaks for a device, and how bytes are printed."""

import polars as pl

from fleetprof.engine.memory.sums import merge_usage
from fleetprof.records.memory_rows import LEDGER, PYTORCH
from fleetprof.records.results import ORIGIN
from fleetprof.views.cells import device_columns, text, trimmed
from fleetprof.views.view import DEVICE, Selection

SOURCE_ORDER = (*DEVICE, "session")

# Widest first. An allocator's own totals know the blocks that an incomplete ledger has missed.
_PREFERRED = ("PTA+GE", "PTA", PYTORCH, "GE", "APP", "Device")
_COMPONENT = pl.col("component")
# Sort by this, and the component that says most about a device comes first.
BY_PREFERENCE = (
    pl.when(_COMPONENT == LEDGER)
    .then(pl.when(~pl.col("incomplete"), pl.col("allocated_max_bytes") > 0).then(-1).otherwise(99))
    .otherwise(_COMPONENT.replace_strict(_PREFERRED, range(len(_PREFERRED)), default=len(_PREFERRED))),
    -pl.coalesce("allocated_max_bytes", "reserved_max_bytes", 0),
    _COMPONENT,
)
# The driver lists some 70 modules, of which few ever take memory.
EVER_USED = (
    pl.max_horizontal("allocated_max_bytes", "reserved_max_bytes").max().over("source", "component") > 0
)


def usage_by_component(selection: Selection) -> pl.DataFrame:
    rows = merge_usage(selection.by_device("memory"), list(ORIGIN))
    return rows.sort(*SOURCE_ORDER, *BY_PREFERENCE).collect()


def fragmentation(part: str) -> pl.Expr:
    """The share of reserved bytes that are not allocated: of the `last` values, or of the `max` of each."""
    allocated, reserved = pl.col(f"allocated_{part}_bytes"), pl.col(f"reserved_{part}_bytes")
    return pl.when(reserved > 0, reserved >= allocated).then(100 * ((reserved - allocated) / reserved))


def readable_bytes(column: str) -> pl.Expr:
    size = pl.col(column)
    cell = pl.format("{} B", size)
    for power, unit in enumerate(("KiB", "MiB", "GiB", "TiB"), 1):
        scaled = pl.format("{} {}", trimmed((size / 1024**power).round(2)), pl.lit(unit))
        cell = pl.when(size >= 1024**power).then(scaled).otherwise(cell)
    return cell


def source_cells(rows: pl.DataFrame, device_header: str) -> dict[str, pl.Expr]:
    """The session is printed where a device has several."""
    several = rows.n_unique(SOURCE_ORDER) > rows.n_unique(DEVICE)
    return device_columns(rows, device_header) | ({"Session": text("session")} if several else {})


def layouts(rows: pl.DataFrame, headers: dict[str, str]) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """The cells for CSV and for people, given each header's column. Its name and type choose the form."""
    csv, table = source_cells(rows, "Device_id"), source_cells(rows, "Device")
    for header, column in headers.items():
        if column.endswith("bytes"):
            csv[f"{header}(B)"], table[header] = pl.col(column), readable_bytes(column)
        elif column.endswith("_percent"):
            csv[f"{header}(%)"] = trimmed(pl.col(column))
            table[header] = pl.format("{}%", pl.col(column).round(1))
        elif column.endswith("_ns"):
            csv[header] = table[header] = pl.from_epoch(column, "ns").dt.strftime("%Y-%m-%d %H:%M:%S%.3fZ")
        else:
            csv[header] = table[header] = text(column) if rows.schema[column] == pl.String else pl.col(column)
    return csv, table
