"""Finds the slices of each kind of record, checks that they are whole, and reads them a piece at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.errors import BadInputError
from fleetprof.sources.folders import SLICE
from fleetprof.sources.raw.layouts import Layout
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.wording import plural

MAX_RECORDS = 50_000_000
MAX_DICTIONARY_BYTES = 256 * 2**20
# Small enough to stay in the processor's cache while its fields are taken out.
_PIECE_BYTES = 2**21

# Takes a piece's records, and whether they come from an `unaging` slice. The records' memory is reused.
Decoder = Callable[[Array, bool], Columns]


class Slices:
    """The slices in one `data` folder."""

    def __init__(self, files: Iterable[Path], remarks: Remarks, advance: Callable[[int], None]) -> None:
        self._remarks = remarks
        self._advance = advance
        self._files: dict[str, dict[str, dict[int, Path]]] = defaultdict(dict)
        for path in files:
            if found := SLICE.fullmatch(path.name):
                self._files[found["name"]].setdefault(found["age"] or "", {})[int(found["number"])] = path

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def read(self, layout: Layout, decode: Decoder | None = None) -> Columns:
        """What `decode` makes of the records that have the right magic number; by default, their fields.

        It may leave records out, but not add any.
        """
        decode = decode or (lambda records, _: fields_of(records, *layout.fields))
        runs = self._runs(layout.name, MAX_RECORDS * layout.size)
        room = sum(path.stat().st_size for _, run in runs for path in run) // layout.size
        sample = decode(np.empty(0, layout.dtype), False).arrays
        table = {name: np.empty((room, *array.shape[1:]), array.dtype) for name, array in sample.items()}
        filled = wrong = 0
        for age, run in runs:
            # A device's records straddle its slices. The host's never do.
            for files in [[path] for path in run] if age else [run]:
                for records in self._pieces(files, layout, headless=not age and _number(files[0]) > 0):
                    if layout.magic is not None and not (right := records["magic"] == layout.magic).all():
                        wrong += int(np.count_nonzero(~right))
                        records = records[right]
                    part = decode(records, age == "unaging")
                    if filled + len(part) > room:
                        raise BadInputError(f"{files[-1].name} is still being written")
                    for name, array in part.arrays.items():
                        table[name][filled : filled + len(part)] = array
                    filled += len(part)
        if wrong:
            self._remarks.gaps.add(f"{layout.name} has {plural(wrong, 'record')} with a wrong magic number")
        return Columns(**table).take(slice(filled))

    def text(self, name: str) -> str:
        runs = self._runs(name, MAX_DICTIONARY_BYTES)
        return b"\n".join(b"".join(map(Path.read_bytes, run)) for _, run in runs).decode(errors="replace")

    def _runs(self, name: str, most_bytes: int) -> list[tuple[str, list[Path]]]:
        """Stretches of consecutive slices, each with its age. The unaging ones hold the older records."""
        runs: list[tuple[str, list[Path]]] = []
        for age, numbered in sorted(self._files.get(name, {}).items(), reverse=True):
            if absent := max(numbered) + 1 - len(numbered):
                self._remarks.gaps.add(f"{name} lacks {plural(absent, 'slice')}, deleted or aged out")
            for number, path in sorted(numbered.items()):
                if number - 1 not in numbered:
                    runs.append((age, []))
                runs[-1][1].append(path)
        files = [path for _, run in runs for path in run]
        if sum(path.stat().st_size for path in files) > most_bytes:
            raise BadInputError(f"the slices of {name} are over the limit of {most_bytes:,} bytes")
        self._remarks.gaps.update(fault for path in files if (fault := _closing_fault(path)))
        return runs

    def _pieces(self, files: list[Path], layout: Layout, headless: bool) -> Iterator[Array]:
        buffer = np.empty(_PIECE_BYTES // layout.size * layout.size, "u1")
        held = 0
        for path in files:
            with path.open("rb", buffering=0) as file:
                if headless and path is files[0]:
                    file.seek(_first_whole_record(file.read(16 * layout.size), layout))
                while size := file.readinto(buffer[held:].data):
                    self._advance(size)
                    whole, rest = divmod(held + size, layout.size)
                    yield buffer[: whole * layout.size].view(layout.dtype)
                    buffer[:rest] = buffer[whole * layout.size : held + size]
                    held = rest
        if held:
            self._remarks.gaps.add(f"{files[-1].name} ends in the middle of a record")


def fields_of(records: Array, *names: str) -> Columns:
    return Columns(**{name: records[name] for name in names})


def _number(path: Path) -> int:
    return int(path.name.rpartition("_")[2])


def _closing_fault(path: Path) -> str | None:
    marker = path.with_name(f"{path.name}.done")
    if not marker.is_file():
        return f"{path.name} was never closed, so the run was aborted or is still going on"
    with marker.open("rb") as file:
        stated = re.search(rb"filesize:\s*(\d{1,20})", file.read(256))
    if stated and int(stated[1]) != (size := path.stat().st_size):
        return f"{path.name} has {size:,} bytes, and was closed with {int(stated[1]):,}"
    return None


def _first_whole_record(head: bytes, layout: Layout) -> int:
    """Where the slice before is gone, this one may begin inside a record."""

    def matches(offset: int) -> int:
        records = np.frombuffer(head[offset:], layout.dtype, max(0, len(head) - offset) // layout.size)
        return int(np.count_nonzero(records["magic"] == layout.magic))

    return 0 if layout.magic is None else max(range(layout.size), key=matches)
