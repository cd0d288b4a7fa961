"""Reads a file of JSON records."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.records.json_lines import JsonLines, Stretch
from fleetprof.records.kinds import PMU
from fleetprof.records.session import Session, Source
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.text_pieces import read_head, read_pieces


def holds_records(path: Path) -> bool:
    """Tells our records from the other JSON lines, such as training logs, that lie in users' folders."""
    head = read_head(path).lower()
    return re.search(r'"kind"\s*:', head) is not None and re.search(r'"session"\s*:', head) is not None


def read_jsonl(files: Sequence[Path], context: Context) -> list[Recording]:
    (path,) = files
    read_head(path)  # Refuses a binary file at once, and not line by line.
    parser, content = JsonLines(), hashlib.sha256()
    with RowProblems(path, context) as problems:
        # Bytes that are not UTF-8 reach the parser as they are, and it names their line.
        for piece in read_pieces(path, "surrogateescape", context.advance):
            content.update(piece)
            parser.feed(piece)
            faults = pl.DataFrame(parser.take_faults(), {"number": int, "cause": str}, orient="row")
            problems.add(faults.with_columns(pl.col("number") + 1))
    by_source: dict[Source, list[Stretch]] = {}
    for stretch in parser.stretches():
        by_source.setdefault(stretch.source, []).append(stretch)
    if not by_source:
        raise BadInputError("it holds no usable record")
    # Record numbers mean the same only for the same content.
    name = f"jsonl:{content.hexdigest()[:16]}"
    return [_recording(stretches, name, context) for stretches in by_source.values()]


def _recording(stretches: list[Stretch], format: str, context: Context) -> Recording:
    parts = [stretch.records for stretch in stretches]
    if not context.with_pmu:
        for part in parts:
            part.tables.pop(PMU.name, None)
            part.shared.pop(PMU.name, None)
    session = next((stretch.session for stretch in stretches if stretch.session), Session())
    session = replace(session, pmu=any(PMU.name in part.tables for part in parts))
    return Recording(stretches[0].source, context.overrides.applied_to(session), format, parts)
