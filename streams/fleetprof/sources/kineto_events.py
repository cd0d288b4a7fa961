"""Takes the fields that we use out of a Kineto trace's events, into one compact table a role."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fleetprof.records.kinds import LATEST_TIME_NS
from fleetprof.records.rules import ABSURD_SPANS, split_faulty
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.csv_numbers import thousandths
from fleetprof.sources.executions import UNDECODABLE
from fleetprof.sources.kineto_json import MAX_NESTING, SPACE, STRING_BODY, Trace
from fleetprof.wording import plural

MAX_KEPT_BYTES = 2**30

# By category in lower case: the spelling of 2021, then today's.
_TASK_TYPES = {
    "kernel": "KERNEL",
    **dict.fromkeys(("memcpy", "gpu_memcpy"), "MEMCPY"),
    **dict.fromkeys(("memset", "gpu_memset"), "MEMSET"),
}
_OPS = ["operator", "cpu_op"]
_LAUNCHES = ["runtime", "cuda_runtime", "cuda_driver", "xpu_runtime", "xpu_driver", "privateuse1_runtime"]
_UNUSED = r'^\s*\{\s*"ph": "X", "cat": "(python_function|user_annotation|gpu_user_annotation)"'
# PyTorch's numbers for the CPU and for host memory of other kinds.
_HOST_DEVICE_TYPES = [0, 2, 5]

_TEXT = pl.col("text")


def _field(key: str, value: str) -> pl.Expr:
    """Quotes inside a text are escaped, so only a real key matches."""
    return _TEXT.str.extract(f'"{key}"{SPACE}:{SPACE}{value}')


def _text(key: str) -> pl.Expr:
    return _field(key, f'"({STRING_BODY})"')


def _scalar(key: str) -> pl.Expr:
    """Old traces quote ids, and some JSON writers spell 3 as 3.0."""
    return _field(key, r'"?(?:stream )?([-+.0-9A-Za-z]+)').str.strip_suffix(".0")


def _integer(key: str) -> pl.Expr:
    return _scalar(key).cast(pl.Int64, strict=False)


_CATEGORY = _text("cat").str.to_lowercase()
_EXTERNAL_ID = _integer("[Ee]xternal id")
_THREAD = pl.struct(pid=_scalar("pid"), tid=_scalar("tid")).hash()


@dataclass
class Events:
    """Times do not include the trace's base time. Texts are categoricals, still with their JSON escapes."""

    tasks: pl.DataFrame
    ops: pl.DataFrame
    launches: pl.DataFrame
    memory: pl.DataFrame


def read_events(trace: Trace, path: Path, problems: RowProblems, context: Context) -> Events:
    parts: list[list[pl.DataFrame]] = []
    categorical = pl.Categorical(pl.Categories.random())
    kept_bytes = harmless = 0

    def refuse(faulty: pl.DataFrame) -> None:
        problems.add(faulty, trace.unit)

    for events in trace.events():
        harmless += _report_damage(events.filter(~pl.col("whole")), refuse)
        tables = _tables(events.filter("whole").with_columns(category=_CATEGORY), refuse)
        distinct = (column.unique() for table in tables for column in table.select(pl.col(pl.String)))
        kept_bytes += sum(int(texts.str.len_bytes().sum()) for texts in distinct)
        parts.append([table.cast({pl.String: categorical}) for table in tables])
        kept_bytes += sum(int(table.estimated_size()) for table in parts[-1])
        if kept_bytes > MAX_KEPT_BYTES:
            trace.give_up(f"the events so far take over {MAX_KEPT_BYTES >> 20:,} MiB: record a shorter span")
            break
    if harmless:
        context.note(path, f"not JSON, but of no use here: {plural(harmless, 'annotation or Python call')}")
    return Events(*(pl.concat(tables, rechunk=True) for tables in zip(*parts, strict=True)))


def _report_damage(damaged: pl.DataFrame, refuse: Callable[[pl.DataFrame], None]) -> int:
    """Gives the count of those whose loss changes no result."""
    events = _TEXT.str.count_matches('"ph"', literal=True)
    harmless = _TEXT.str.count_matches(_UNUSED.removeprefix("^")).eq(events) & _TEXT.str.contains(_UNUSED)
    deep = _TEXT.str.contains(rf"(?:[\[{{][^\[\]{{}}]*){{{MAX_NESTING + 1}}}")
    cause = (
        pl.when(deep)
        .then(pl.lit(f"the event is nested over {MAX_NESTING} levels deep"))
        .when(events > 1)
        .then(pl.format("{} events in a row are not JSON: a stray quote in a name, or lost bytes", events))
        .when(events == 1)
        .then(pl.lit("the event is not JSON: a stray quote in its name, or lost bytes"))
        .otherwise(pl.lit("this is not an event: it has no `ph`"))
    )
    refuse(damaged.filter(~harmless).with_columns(cause=cause))
    return int(damaged.filter(harmless).select(events.sum()).item())


def _tables(events: pl.DataFrame, refuse: Callable[[pl.DataFrame], None]) -> list[pl.DataFrame]:
    category, start, end = pl.col("category"), pl.col("start_ns"), pl.col("end_ns")

    def spans(categories: list[str], **fields: pl.Expr) -> pl.DataFrame:
        rows = events.filter(category.is_in(categories))
        rows = rows.select("number", start_ns=_scalar("ts"), duration=_scalar("dur"), **fields)
        begin = _nanoseconds(rows["start_ns"])
        return rows.with_columns(start_ns=begin, end_ns=begin + _nanoseconds(rows["duration"])).drop(
            "duration"
        )

    def sound(rows: pl.DataFrame, faults: dict[str, pl.Expr]) -> pl.DataFrame:
        good, faulty = split_faulty(rows, faults)
        refuse(faulty)
        return good

    name = _text("name")
    tasks = spans(
        list(_TASK_TYPES),
        op_name=name,
        task_type=category.replace(_TASK_TYPES),
        device=pl.coalesce(_integer("device"), _integer("pid")),
        stream=pl.coalesce(_integer("stream"), _integer("tid")),
        correlation=_integer("correlation"),
        external_id=_EXTERNAL_ID,
        grid=_field("grid", r"\[([0-9.,\s]*)\]"),
        collective=_text("Collective name"),
        group=_text("Process Group Name"),
        count=_integer("In msg nelems"),
        dtype=_text("dtype"),
    )
    # An op or a launch only describes tasks, which stand without it.
    ops = spans(
        _OPS,
        op=name,
        thread=_THREAD,
        pid=_integer("pid"),
        external_id=_EXTERNAL_ID,
        dims=_field("Input [Dd]ims", r"(\[[-0-9.,\s\[\]]*\])").str.replace_all(".0", "", literal=True),
        types=_field("Input type", rf'(\[(?:[\s,]|"{STRING_BODY}")*\])'),
    )
    launches = spans(
        _LAUNCHES,
        thread=_THREAD,
        correlation=_integer("correlation"),
        of_graph=_TEXT.str.contains("GraphLaunch", literal=True),
    )
    memory = events.filter(_TEXT.str.contains(rf'"name"{SPACE}:{SPACE}"\[memory\]"'))
    memory = memory.filter(_integer("Device Type").is_in(_HOST_DEVICE_TYPES).not_().fill_null(True)).select(
        "number",
        time_ns=_scalar("ts"),
        device=_integer("Device Id"),
        change=_integer("Bytes"),
        # Kineto prints addresses as signed numbers.
        address=_scalar("Addr").cast(pl.Int128, strict=False).cast(pl.UInt64, wrap_numerical=True),
        allocated_bytes=_integer("Total Allocated"),
        reserved_bytes=_integer("Total Reserved"),
    )
    task_faults = {
        "`ts` is missing, or is not a time in microseconds": start.is_null(),
        "`dur` is missing, or is not a time in microseconds": end.is_null(),
        "`dur` is negative": end < start,
        "`name` is missing": pl.col("op_name").is_null(),
        **ABSURD_SPANS,
    }
    op_faults = {"the op's name is not UTF-8": pl.col("op").str.contains(UNDECODABLE, literal=True)}
    return [
        sound(tasks, task_faults),
        sound(ops, op_faults).drop("number").drop_nulls(["op", "end_ns"]),
        launches.drop("number").drop_nulls(),
        memory.with_columns(time_ns=_nanoseconds(memory["time_ns"])),
    ]


def _nanoseconds(microseconds: pl.Series) -> pl.Series:
    # Clipped, the sum of a start and a duration cannot overflow, and a time out of range stays so.
    return thousandths(microseconds, ".").clip(-LATEST_TIME_NS - 1, LATEST_TIME_NS + 1)
