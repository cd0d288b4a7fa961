"""A text file as pieces of whole lines, so that memory depends on neither its size nor its longest line."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from fleetprof.errors import BadInputError
from fleetprof.records.json_parser import MAX_LINE_BYTES

PIECE_CHARACTERS = 16 * 2**20
_HEAD_CHARACTERS = 2**18


def _open(path: Path, errors: str) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors=errors)


def read_head(path: Path) -> str:
    """Enough of the start to tell what the file is."""
    with _open(path, "replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head[:64]:
        raise BadInputError("it is not UTF-8 text: unpack an archive, and save a workbook or UTF-16 as UTF-8")
    return head


def read_pieces(path: Path, errors: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    """Every line ends in a line feed. One that is too long may be cut, but stays over the limit."""
    with _open(path, errors) as file:
        while text := file.read(PIECE_CHARACTERS):
            if not text.endswith("\n"):
                rest = skipped = file.readline(MAX_LINE_BYTES + 1)
                while skipped and not skipped.endswith("\n"):
                    skipped = file.readline(MAX_LINE_BYTES)
                text += rest.removesuffix("\n") + "\n"
            piece = text.encode(errors=errors)
            yield piece
            advance(len(piece))
