"""A comparison as people, spreadsheets and CI jobs read it."""

import polars as pl

from fleetprof.views.cells import microseconds, readable_time, text, trimmed
from fleetprof.views.view import View
from fleetprof.wording import plural

SIDES = ("before", "after")


def proven_loss(view: View) -> float:
    """The time that `slower` signatures lose, as a share of what all kernels would else have taken."""
    kernels = view.data.filter(~pl.col("collective"))
    lost = float(kernels.filter(verdict="slower")["lost_ns"].sum())
    return lost / max(1.0, float(kernels["total_ns_after"].sum()) - lost)


def _signed_percent(column: str) -> pl.Expr:
    value = (100 * pl.col(column)).round(1) + 0.0
    return pl.format("{}{}%", pl.when(value > 0).then(pl.lit("+")).otherwise(pl.lit("")), value)


def _signed_time(column: str) -> pl.Expr:
    sign = pl.when(pl.col(column) < 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    return pl.when(pl.col(column) != 0).then(sign + readable_time(f"{column}_size"))


def as_view(data: pl.DataFrame, notes: list[str]) -> View:
    csv = {
        "OP Type": text("op_type"),
        "Input Shapes": text("input_shapes"),
        "Input Data Types": text("input_dtypes"),
        "Verdict": pl.col("verdict"),
        "Change(%)": trimmed(100 * pl.col("change")),
        "Noise Floor(%)": trimmed(100 * pl.col("noise_floor")),
        "Lost(us)": microseconds("lost_ns"),
        "From Calls(us)": microseconds("calls_ns"),
    }
    for side in SIDES:
        csv |= {
            f"Count {side.title()}": pl.col(f"count_{side}"),
            f"Typical Time {side.title()}(us)": microseconds(f"typical_ns_{side}"),
            f"Total Time {side.title()}(us)": microseconds(f"total_ns_{side}"),
            f"Core Type {side.title()}": text(f"task_type_{side}"),
            f"Input Formats {side.title()}": text(f"input_formats_{side}"),
        }
    table = {
        "Op": pl.col("op_type"),
        "Shapes": pl.col("input_shapes"),
        "Verdict": pl.col("verdict"),
        "Change": _signed_percent("change"),
        "Noise": pl.format("{}%", (100 * pl.col("noise_floor")).round(1)),
        "Before": readable_time("typical_ns_before"),
        "After": readable_time("typical_ns_after"),
        "Lost": _signed_time("lost_ns"),
        "Calls": pl.format("{} → {}", "count_before", "count_after"),
        "From calls": _signed_time("calls_ns"),
    }
    moves = [
        pl.when(pl.col(f"{name}_before") != pl.col(f"{name}_after")).then(
            pl.format("{} → {}", f"{name}_before", f"{name}_after")
        )
        for name in ("task_type", "input_formats")
    ]
    if data.select(pl.coalesce(moves).is_not_null().any()).item():
        table["Also changed"] = pl.coalesce(moves)
    # People see what is proven first.
    shown = data.with_columns(pl.col("lost_ns", "calls_ns").abs().name.suffix("_size")).sort(
        pl.col("verdict").replace_strict({"slower": 0, "faster": 1, "new": 2, "gone": 2}, default=3),
        maintain_order=True,
    )
    view = View("Differences", data, csv, table, notes, shown)
    counts = ", ".join(
        f"{count:,} {verdict}"
        for verdict, count in shown.group_by("verdict", maintain_order=True).len().rows()
    )
    loss = f" The slower ones add {proven_loss(view):.1%} to kernel time." if proven_loss(view) else ""
    notes.insert(0, f"{plural(data.height, 'signature')}: {counts}.{loss}")
    return view
