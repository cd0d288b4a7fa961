"""Cuts a Kineto trace into the texts of its events, a block at a time.

A JSON parser would need the whole file, round the times through doubles, and stop at the first stray quote,
which Kineto does write. A regular expression for one whole event has none of these faults.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.sources.context import Context

BLOCK_BYTES = 8 * 2**20
# The longest stretch with no whole event in it.
MAX_GAP_CHARACTERS = 16 * 2**20
MAX_NESTING = 12
# Real traces inflate about 30 times, and gzip cannot pass 1,032.
MAX_INFLATION = 200
INFLATION_FREE_BYTES = 256 * 2**20
_READ_BYTES = 2**18

TRACE_NAME = re.compile(r".+\.pt\.trace\.json(\.gz)?", re.IGNORECASE)
_EVENTS_BEGIN = re.compile(r'"traceEvents"\s*:\s*\[')
_EVENTS_END = re.compile(r'(?:^|\})[\s,]*+(\]\s*+(?:\}|,\s*+"|,?\s*+\Z))')
_BASE_TIME = re.compile(r'"baseTimeNanoseconds"\s*:\s*"?([^\s,}"]{0,40})[\s,}"]')
_ONLY_IN_KINETO = re.compile(r'"(schemaVersion|deviceProperties)"\s*:|"cat"\s*:\s*"[Kk]ernel"')

SPACE = r"[ \t\r\n]*"
STRING_BODY = r'(?:[^"\\\n]|\\.)*'
_STRING = f'"{STRING_BODY}"'


def _nested(depth: int) -> str:
    deeper = f"|{_nested(depth - 1)}" if depth > 1 else ""
    return rf"[\[{{](?:[-+.0-9A-Za-z \t\r\n,:]|{_STRING}{deeper})*[\]}}]"


def _object(container: str) -> str:
    value = f"(?:{_STRING}|[-+.0-9A-Za-z]+|{container})"
    return rf"\{{{SPACE}(?:{_STRING}{SPACE}:{SPACE}{value}{SPACE},?{SPACE})*\}}"


# Strict about an event and its `args`, so that an unclosed one cannot swallow those after it.
_EVENT = _object(_object(_nested(MAX_NESTING - 2)) + r"|\[[^\[\]{}]*\]")
# Every character is in one token. Past damage, each opening brace is tried as an event.
_TOKEN = rf"{_EVENT}[ \t\r\n,]*|[^{{]+|\{{"


def holds_trace(path: Path) -> bool:
    """Looks at the start only. Ascend's timelines are bare lists of events, and are not taken."""
    if TRACE_NAME.fullmatch(path.name):
        return True
    if not path.is_file():
        return False
    with closing(_blocks(path, _READ_BYTES)) as blocks:
        head, _ = next(blocks)
    return bool(head.lstrip().startswith("{") and _EVENTS_BEGIN.search(head) and _ONLY_IN_KINETO.search(head))


def _blocks(path: Path, size: int) -> Generator[tuple[str, int], None, None]:
    """Pieces of the text, each with the bytes of the file used up so far."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        block = bytearray()
        try:
            while piece := file.read1(_READ_BYTES):
                block += piece
                if len(block) >= size:
                    yield decoder.decode(block), raw.tell()
                    block.clear()
        except EOFError:
            # What a cut-off archive gave is sound, and the text shows where it stops.
            pass
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadInputError(f"the gzip data is damaged before byte {raw.tell():,}: {error}") from error
        yield decoder.decode(block, final=True), raw.tell()


class Trace:
    """Read `events` to its end first: releases differ in which facts stand before the events."""

    def __init__(self, path: Path, context: Context) -> None:
        self._path = path
        self._context = context
        # A trace that a script saved again is one line, and then places are numbers of events.
        self.unit = "line"
        self._number = 1
        # The top-level fields other than the events.
        self.fields: dict[str, Any] = {}
        self.base_time_ns: int | None = None

    def events(self) -> Iterator[pl.DataFrame]:
        """Tables of `text`, `number` and `whole`. A row that is not whole is all that lies between two."""
        rest, began, inflated, used = "", False, 0, 0
        for text, position in _blocks(self._path, BLOCK_BYTES):
            self._context.advance(position - used)
            rest, inflated, used = rest + text, inflated + len(text), position
            if not began and (found := _EVENTS_BEGIN.search(rest)):
                began, head, rest = True, rest[: found.end()], rest[found.end() :]
                self._take_head(head, rest)
            if began:
                events, rest = self._split(rest)
                yield events
            if len(rest) > MAX_GAP_CHARACTERS:
                if not began:
                    break
                return self.give_up(f"the next {MAX_GAP_CHARACTERS >> 20} MiB hold no whole event")
            if inflated > max(INFLATION_FREE_BYTES, MAX_INFLATION * used):
                return self.give_up(
                    f"the gzip data inflates over {MAX_INFLATION} times, as no real trace does"
                )
        if not began:
            raise BadInputError(
                "it is not a PyTorch trace, which is UTF-8 JSON with a `traceEvents` list. "
                "For an Ascend timeline, give the capture's folder"
            )
        if end := _EVENTS_END.search(rest):
            yield self._numbered(pl.DataFrame({"text": [rest[: end.start(1)]], "whole": [False]}))
            self._take_fields('{"traceEvents": [' + rest[end.start(1) :], "after")
        else:
            self.give_up("the trace is cut off")
        return None

    def give_up(self, cause: str) -> None:
        place = f"{self._path}, {self.unit} {self._number}"
        self._context.reject(place, f"{cause}. Only the events before this place are used")

    def _take_head(self, head: str, rest: str) -> None:
        if "\n" in rest[:_READ_BYTES].rstrip():
            self._number += head.count("\n")
        else:
            self.unit = "event"
        self._take_fields(head + "]}", "before")

    def _take_fields(self, text: str, side: str) -> None:
        # Found apart from the other fields, so that damage to those does not shift every time.
        if base := _BASE_TIME.search(text):
            if not re.fullmatch("[0-9]+", base[1]):
                raise BadInputError(f"`baseTimeNanoseconds` must be a whole number, not {base[1]!r}")
            self.base_time_ns = int(base[1])
        try:
            self.fields |= orjson.loads(text)
        except orjson.JSONDecodeError as error:
            cause = f"the fields {side} the events are left out, since they are not JSON: {error.msg}"
            self._context.reject(self._path, cause)

    def _split(self, text: str) -> tuple[pl.DataFrame, str]:
        """The events up to the last whole one, and the text after it."""
        token = pl.col("text")
        tokens = pl.Series("text", [text]).str.extract_all(_TOKEN).explode().drop_nulls().to_frame()
        # The objects inside a damaged event match too, but only events have a phase.
        tokens = tokens.with_columns(whole=token.str.starts_with("{") & token.str.contains(f'"ph"{SPACE}:'))
        last = tokens["whole"].arg_true().last()
        stop = last + 1 if isinstance(last, int) else 0
        events, rest = tokens[:stop], tokens["text"][stop:].str.join("").item()
        if not events["whole"].all():
            whole = pl.col("whole")
            events = events.with_columns(group=(whole | whole.shift(fill_value=True)).cum_sum())
            joined = events.filter(~whole).group_by("group").agg(token.str.join(""), whole.first())
            events = pl.concat([events.filter(whole), joined], how="diagonal").sort("group").drop("group")
        return self._numbered(events), rest

    def _numbered(self, events: pl.DataFrame) -> pl.DataFrame:
        text = pl.col("text")
        filled = pl.col("whole") | text.str.contains(r"[^\s,]")
        length = text.str.count_matches("\n", literal=True) if self.unit == "line" else filled
        lengths = events.select(length.cast(pl.Int64)).to_series()
        events = events.with_columns(number=lengths.cum_sum() - lengths + self._number)
        self._number += int(lengths.sum())
        return events.filter(filled)
