"""`diff`: two selections compared signature by signature, with the detectors' statistics."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array
from fleetprof.engine.descriptions import Interner
from fleetprof.engine.duration_sums import merge_durations
from fleetprof.engine.sketch import with_quantiles
from fleetprof.errors import FleetprofError
from fleetprof.findings.baselines import SMALLEST_SHIFT
from fleetprof.findings.comparison_view import SIDES, as_view
from fleetprof.findings.levels import (
    COLLECTIVE,
    MAJOR_RUN_NOISE,
    MAJOR_SHARE,
    MATCHED,
    MINOR_RUN_NOISE,
    common_noise,
    group_medians,
    levels,
)
from fleetprof.records.kinds import NA
from fleetprof.records.results import DURATIONS, SIGNATURE
from fleetprof.views.rules import COUNTED, KERNEL, TYPED
from fleetprof.views.view import Selection, View

_KEY = [*MATCHED, "collective"]
# In standard deviations: enough that hundreds of signatures pass without a false verdict.
_Z = 3.5
# With fewer calls than this on a device, their spread is not known, and one call can be this far off.
_FEW_CALLS, _SINGLE_CALL_NOISE, _SINGLE_CALL_NS = 10, 0.05, 1500
# Launch overheads move a kernel's time by this much between runs, however short it is.
_JITTER_NS = 50
# A more detailed profiler level itself slows kernels down, the short ones most.
_DETAIL_NOISE, _DETAIL_NS = 0.04, 600
# `unchanged` is only said where a change of this size would have been seen.
_LARGEST_UNSEEN = 0.15
_DECILES = {f"p{tenth}0": tenth / 10 for tenth in range(1, 10)}


def compare(before: Selection, after: Selection) -> View:
    """Rows have the most time lost first. See docs/diff.md for their fields."""
    sides, notes = _alike([_rows(before), _rows(after)])
    old, new = map(_signatures, sides, SIDES)
    both = old.join(new, _KEY, "full", nulls_equal=True, coalesce=True)
    data = _judged(
        _paired(both.with_columns(pl.col("^(count|total_ns)_.*$").fill_null(0))), same_detail=not notes
    )
    if data.filter(~pl.col("collective"), pl.col("input_shapes").is_null()).height:
        notes.append("Where kernels have no shapes the evidence is weaker: their inputs may have changed.")
    if data["collective"].any():
        notes.append("A collective's time is mostly waiting for peers, so it is never slower or faster.")
    return as_view(data, notes)


def _rows(selection: Selection) -> pl.DataFrame:
    """A row for each session and signature."""
    columns = ("source", "task_type", "input_formats", *DURATIONS)
    tasks, exchanges = (
        merge_durations(selection.scan(kind), ["source", *SIGNATURE]) for kind in ("op", "communication")
    )
    # Where collectives have records of their own, their tasks would count twice.
    tasks = tasks.filter(KERNEL if exchanges.height else KERNEL | ~COUNTED)
    return pl.concat(
        rows.select(*columns, **MATCHED, typed=TYPED, collective=collective)
        for rows, collective in ((tasks, COLLECTIVE), (exchanges, pl.lit(True)))
    )


def _alike(sides: list[pl.DataFrame]) -> tuple[list[pl.DataFrame], list[str]]:
    """Where one side was recorded in less detail, the other's is dropped too."""
    for side, rows in zip(SIDES, sides, strict=True):
        if rows.is_empty():
            raise FleetprofError(f"there are no kernels in what is to be compared as {side.upper()}")
    kernels = [rows.filter(~pl.col("collective")) for rows in sides]
    shaped, typed = (
        {rows.select(test.any()).item() for rows in kernels}
        for test in (pl.col("input_shapes").is_not_null(), pl.col("typed"))
    )
    notes = []
    if len(typed) > 1:
        # A kernel is named aclnnAdd_AddAiCore_Add, or Add, or Add12 in a graph.
        name = pl.col("op_type").str.extract(r"([^_/]+?)(_\d+)*$").fill_null(pl.col("op_type"))
        types = pl.concat(kernels).filter("typed")["op_type"].unique().implode()
        plain = name.str.replace(r"\d+$", "")
        guess = (
            pl.when(name.is_in(types)).then(name).when(plain.is_in(types)).then(plain).otherwise("op_type")
        )
        sides = [
            rows.with_columns(
                op_type=pl.when(pl.col("typed") | pl.col("collective")).then("op_type").otherwise(guess)
            )
            for rows in sides
        ]
        notes.append(
            "One side has no op types, as in a level-0 capture, so they are taken from kernel names."
        )
    if len(shaped) > 1:
        blank = dict.fromkeys(("input_shapes", "input_dtypes", "input_formats"), pl.lit(None, pl.String))
        sides = [rows.with_columns(**blank) for rows in sides]
        notes.append("One side has no shapes, so the other's are left out.")
    return sides, notes


def _signatures(rows: pl.DataFrame, side: str) -> pl.DataFrame:
    """Each signature's level is the median over its sessions, so that one slow device does not decide it."""
    names = Interner(rows.select(_KEY).schema)
    signature = names.numbers(rows.select(_KEY)).astype("i8")
    sources, source = np.unique(rows["source"].to_numpy(), return_inverse=True)
    keys, group = np.unique(signature * len(sources) + source, return_inverse=True)
    of, size = keys // len(sources), names.rows.height
    cells = levels(rows, group, names.rows["input_shapes"].is_null().to_numpy()[of])
    # A session with far fewer calls than the others has no vote.
    calls = np.bincount(of, cells["count"])
    votes = 10 * cells["count"] * np.bincount(of)[of] >= calls[of]
    voters, of_voter = cells.where(votes), of[votes]
    level, sessions = group_medians(of_voter, voters["level"], size)
    single = np.hypot(_SINGLE_CALL_NOISE, _SINGLE_CALL_NS / np.exp(voters["level"]))
    few = (voters["count"] < _FEW_CALLS) * single / np.sqrt(voters["count"])
    error = np.bincount(of_voter, np.maximum(voters["error"], few)) / sessions
    scatter = 1.48 * group_medians(of_voter, np.abs(voters["level"] - level[of_voter]), size)[0]
    usual = (
        rows.select("task_type", "input_formats", "count", signature=signature)
        .group_by("signature", "task_type", "input_formats")
        .agg(pl.sum("count"))
        .sort("signature", "count", "task_type", "input_formats")
        .unique("signature", keep="last", maintain_order=True)
    )
    figures = usual.select(pl.col("task_type").replace(NA, None), "input_formats").with_columns(
        count=calls.astype("i8"),
        total_ns=np.bincount(of, cells["total"]).astype("i8"),
        level=level,
        deciles=_deciles(rows, signature),
        least=np.bincount(of_voter, few) / sessions / np.sqrt(sessions),
        error=np.maximum(error, scatter) * np.where(sessions > 2, 1.2, 1) / np.sqrt(sessions),
        width=group_medians(of_voter, voters["width"], size)[0],
    )
    return names.rows.hstack(figures.select(pl.all().name.suffix(f"_{side}")))


def _paired(both: pl.DataFrame) -> pl.DataFrame:
    """Adds each `shift`, its `error`, and `skew`: how unevenly the quick and the slow calls have moved.

    Without shapes, calls of all sizes are mixed, and their spread drowns any change. But as many calls on
    both sides are as a rule the same calls, which can be compared decile by decile.
    """
    old, new = (
        {name: pl.col(f"{name}_{side}") for name in ("level", "error", "width", "count", "deciles", "least")}
        for side in SIDES
    )
    paired = pl.col("input_shapes").is_null() & (old["count"] == new["count"])
    moves = new["deciles"] - old["deciles"]
    middle = moves.list.median()
    spread = moves.list.std() / old["count"].clip(1, len(_DECILES)).sqrt()
    error = (spread**2 + old["least"] ** 2 + new["least"] ** 2).sqrt()
    return both.with_columns(
        shift=pl.when(paired).then(middle).otherwise(new["level"] - old["level"]),
        error=pl.when(paired).then(1.25 * error).otherwise((old["error"] ** 2 + new["error"] ** 2).sqrt()),
        skew=pl.when(paired).then(0).otherwise((new["width"] - old["width"]).abs()),
    )


def _deciles(rows: pl.DataFrame, signature: Array) -> pl.Series:
    merged = merge_durations(rows.with_columns(signature=signature), ["signature"]).sort("signature")
    return (
        with_quantiles(merged, **_DECILES).select(pl.concat_list(pl.col(*_DECILES).clip(1).log())).to_series()
    )


def _noise(both: pl.DataFrame, same_detail: bool) -> Array:
    """The standard deviation of each shift, were nothing changed but the run."""
    shift = both["shift"].to_numpy()
    time = both.select(pl.col("total_ns_before") * ~pl.col("collective")).to_series().to_numpy()
    major, known = time >= MAJOR_SHARE * time.sum(), (shift == shift) & (time > 0)
    error = both["error"].to_numpy()
    runs = np.zeros(len(shift))
    for alike, usual in ((major, MAJOR_RUN_NOISE), (~major, MINOR_RUN_NOISE)):
        runs[alike] = max(common_noise(shift[known & alike], error[known & alike], usual), usual / 2)
    typical_ns = np.exp(both["level_before"].to_numpy())
    overhead = _JITTER_NS / typical_ns if same_detail else np.hypot(_DETAIL_NOISE, _DETAIL_NS / typical_ns)
    return np.sqrt(error**2 + runs**2 + overhead**2)  # type: ignore[no-any-return]


def _judged(both: pl.DataFrame, same_detail: bool) -> pl.DataFrame:
    shift, floor = pl.col("shift"), pl.col("floor")
    calls_before, calls_after = pl.col("count_before"), pl.col("count_after")
    total_before, total_after = pl.col("total_ns_before"), pl.col("total_ns_after")
    # Without shapes, the quick calls and the slow ones must both have moved.
    proven = (shift.abs() > floor) & (pl.col("skew") < shift.abs())
    # The level leaves the tails out, but time that went into them must not be called unchanged.
    mean_shift = ((total_after / calls_after) / (total_before / calls_before)).log()
    steady = (pl.max_horizontal(floor, shift.abs(), mean_shift.abs()) <= _LARGEST_UNSEEN) & (
        shift.abs() <= floor
    )
    verdict = (
        pl.when(calls_before == 0)
        .then(pl.lit("new"))
        .when(calls_after == 0)
        .then(pl.lit("gone"))
        .when(proven & ~pl.col("collective"))
        .then(pl.when(shift > 0).then(pl.lit("slower")).otherwise(pl.lit("faster")))
        .when(steady)
        .then(pl.lit("unchanged"))
        .otherwise(pl.lit("inconclusive"))
    )
    per_call = (total_after * (1 - (-shift).exp())).fill_null(0)
    from_calls = ((calls_after - calls_before) * (total_before / calls_before).fill_nan(None)).fill_null(
        total_after
    )
    return (
        both.with_columns(
            floor=pl.Series(np.maximum(_Z * _noise(both, same_detail), SMALLEST_SHIFT)).fill_nan(None),
        )
        .select(
            *MATCHED,
            verdict=verdict,
            change=(shift.exp() - 1).round(4),
            noise_floor=(floor.exp() - 1).round(4),
            lost_ns=(per_call * ~pl.col("collective")).round().cast(pl.Int64, strict=False),
            calls_change=pl.when(calls_before > 0).then(calls_after / calls_before - 1).round(4),
            calls_ns=from_calls.round().cast(pl.Int64, strict=False),
            **{f"typical_ns_{side}": pl.col(f"level_{side}").exp().round(1) for side in SIDES},
            **{
                f"{name}_{side}": f"{name}_{side}"
                for name in ("count", "total_ns", "task_type", "input_formats")
                for side in SIDES
            },
            collective="collective",
        )
        .sort("lost_ns", "calls_ns", *MATCHED, descending=[True, True, False, False, False], nulls_last=True)
    )
