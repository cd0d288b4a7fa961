"""Reads what msMonitor's npu-monitor has written: a process's rotated JSON lines, or its db."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import to_batch
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import NO_ID, TASK_INFO
from fleetprof.records.session import UNKNOWN_HOST, Session, Source
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.database import Database
from fleetprof.sources.kernel_names import core_type, kernel_op_type
from fleetprof.sources.msmonitor_lines import about_unread, parse_lines, session_id
from fleetprof.sources.mspti_activity import records_by_device
from fleetprof.sources.text_pieces import read_head, read_pieces
from fleetprof.sources.unified_db import read_unified_db

VERSION = 1
# Starts the format of a run that was read before msMonitor had stopped.
UNSTOPPED = "msmonitor-unstopped"

JSONL_NAME = re.compile(r"msmonitor_(?P<pid>\d+)_(?P<stamp>\d{17})_(?P<rank>-?\d{1,10})\.jsonl")
DB_NAME = re.compile(r"msmonitor_.*\.db", re.IGNORECASE)


def process_of(name: str) -> str:
    """What the files of one process have in common. In order of their names, they are in order of time."""
    return (
        f"msmonitor_{found['pid']}_*_{found['rank']}.jsonl" if (found := JSONL_NAME.fullmatch(name)) else name
    )


def stated_session(name: str) -> Session:
    rank = int(found["rank"]) if (found := JSONL_NAME.fullmatch(name)) else -1
    return Session(rank=rank if 0 <= rank < NO_ID else None)


def holds_events(path: Path) -> bool:
    if JSONL_NAME.fullmatch(path.name):
        return True
    head = read_head(path).lower()
    return all(re.search(rf'"{name}"\s*:', head) for name in ("kind", "startns", "endns"))


def read_msmonitor_jsonl(files: Sequence[Path], context: Context) -> list[Recording]:
    """The files are one process's. It has a run for each time that msMonitor was started."""
    recordings: list[Recording] = []
    run: list[pl.DataFrame] = []
    unread: Counter[str] = Counter()
    files = sorted(files, key=lambda path: path.name)
    for path in files:
        read_head(path)  # Refuses a binary file at once, and not line by line.
        lines, stopped = 0, False
        with RowProblems(path, context) as problems:
            for piece in read_pieces(path, "surrogateescape", context.advance):
                events = parse_lines(piece, lines, problems)
                lines, stopped, unread = (
                    lines + events.lines,
                    stopped or events.stopped,
                    unread + events.unread,
                )
                run += [events.rows] if events.rows.height else []
        if run and (stopped or path == files[-1]):
            recordings += _recordings(pl.concat(run), stopped, path, context)
            run = []
    if not recordings:
        raise BadInputError(
            "it holds no usable kernel or communication op: "
            "npu-monitor needs `--mspti-activity-kind Kernel,Communication`"
        )
    if unread:
        context.note(files[0], about_unread(unread))
    if JSONL_NAME.fullmatch(files[0].name) and len(list(path.parent.glob(process_of(path.name)))) > len(
        files
    ):
        context.note(files[0], "its process has other files: to count each run once, give the folder")
    return recordings


def _recordings(rows: pl.DataFrame, stopped: bool, last_file: Path, context: Context) -> list[Recording]:
    format = f"msmonitor:{VERSION}" if stopped else f"{UNSTOPPED}:{VERSION}:{rows.height}"
    if not stopped:
        context.note(
            last_file, "the run has no stop line, and is taken as ended here. Follow a live one with --watch"
        )
    host, name = context.overrides.host or UNKNOWN_HOST, session_id(rows)
    session = context.overrides.applied_to(stated_session(last_file.name))
    return [
        Recording(Source(host, device, name), session, format, [records], order_matters=False)
        for device, records in records_by_device(rows).items()
    ]


def read_msmonitor_db(files: Sequence[Path], context: Context) -> list[Recording]:
    """It has the unified db's tables, with msPTI's names and with placeholders where msPTI says nothing."""
    with Database(files[0]) as db:
        if db.columns("TASK") and not db.columns("STRING_IDS"):
            raise BadInputError(
                "it has no names, which msMonitor writes when it stops: it goes on, or was killed"
            )
    recordings = read_unified_db(files, context)
    for recording in recordings:
        recording.format = f"msmonitor_db:{VERSION}:{recording.format}"
        if recording.session.chip == "UNKNOWN":
            recording.session = replace(recording.session, chip=None)
        for shared in (part.shared for part in recording.parts if TASK_INFO.name in part.shared):
            descriptions = pl.DataFrame(shared[TASK_INFO.name]).with_columns(
                pl.col("block_num", "mix_block_num").replace(NO_ID, 0),
                op_type=kernel_op_type(pl.col("op_name")),
                task_type=core_type(pl.col("task_type")),
            )
            shared[TASK_INFO.name] = to_batch(descriptions, TASK_INFO.shared_schema)
    return recordings
