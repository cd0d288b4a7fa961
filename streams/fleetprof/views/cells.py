"""Numbers and texts as they are printed."""

import polars as pl

from fleetprof.records.kinds import NA


def thousandths(value: pl.Expr) -> pl.Expr:
    """Whole thousandths, rounded half away from zero on the double product, as msprof does."""
    return (value * 1000).round(mode="half_away_from_zero").cast(pl.Int64, strict=False)


def fixed(count_of_thousandths: pl.Expr) -> pl.Expr:
    """Exactly three places, without passing through a float: 12380 gives 12.380."""
    return (count_of_thousandths.cast(pl.Decimal(38, 0)) * pl.lit("0.001").cast(pl.Decimal(4, 3))).cast(
        pl.Decimal(38, 3)
    )


def trimmed(value: pl.Expr) -> pl.Expr:
    """At most three places: 12.38, or 12."""
    return fixed(thousandths(value)).cast(pl.String).str.strip_chars_end("0").str.strip_chars_end(".")


def microseconds(column: str) -> pl.Expr:
    return trimmed(divided(pl.col(column), 1000))


def divided(value: pl.Expr, by: float) -> pl.Expr:
    """True division. Polars multiplies by a constant's reciprocal, which can move a tie to the other side."""
    return value / (value * 0 + by)


def readable_time(column: str) -> pl.Expr:
    """Three figures in a unit that suits each value."""
    ns = pl.col(column).cast(pl.Float64).round_sig_figs(3)
    cell = pl.format("{} ns", ns.round().cast(pl.Int64))
    for unit, size in (("us", 1e3), ("ms", 1e6), ("s", 1e9)):
        cell = pl.when(ns >= size).then(pl.format("{} {}", trimmed(ns / size), pl.lit(unit))).otherwise(cell)
    return cell


def percent(column: str) -> pl.Expr:
    return pl.format("{}%", pl.col(column).round(1))


def timestamp(column: str) -> pl.Expr:
    return pl.from_epoch(column, "ns").dt.strftime("%Y-%m-%d %H:%M:%SZ")


def text(column: str) -> pl.Expr:
    """A name from a capture. One that a spreadsheet would run as a formula gets an apostrophe."""
    return pl.col(column).str.replace(r"^([=+@\t\r]|-[^\d]|-[\d,;-]*[^\d,;-])", "'$1").fill_null(NA)


def repeated_text(column: pl.Series) -> pl.Expr:
    """As `text`, for a long column with few distinct values, which as a rule all stay as they are."""
    distinct = column.unique().drop_nulls().to_frame()
    return pl.col(column.name) if distinct.select(text(column.name)).equals(distinct) else text(column.name)


def device_columns(rows: pl.DataFrame, device_header: str = "Device_id") -> dict[str, pl.Expr]:
    """msprof knows one host only, so the host is printed when there are more."""
    return ({"Host": text("host")} if rows["host"].n_unique() > 1 else {}) | {device_header: pl.col("device")}
