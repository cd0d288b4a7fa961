"""What is known about a block besides its place and size, kept once for all the blocks that share it."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.records.memory_rows import POOL

TAG_FIELDS = ("origin", "purpose", "owner")
OTHER = "(other)"

Tag = tuple[str, str, str]


class Layer(IntEnum):
    """A free finds only the blocks of its own layer. All but RUNTIME alias its bytes, and are no usage."""

    RUNTIME = 0
    OPERAND = 1
    BYPASS = 2
    HEAP = 3
    REGION = 4
    POOL = 5


_ALIASES = {
    "EXTRA": Layer.OPERAND,
    "MANUAL": Layer.OPERAND,
    "BYPASS": Layer.BYPASS,
    "MSTX_HEAP": Layer.HEAP,
    "MSTX_REGION": Layer.REGION,
    POOL: Layer.POOL,
}
_KNOWN_ORIGINS = {"RT", "ACL", "HAL", *_ALIASES}


def layer_of(origin: str) -> Layer:
    return _ALIASES.get(origin, Layer.RUNTIME)


class Tags:
    """Numbers one source's tags in order of first appearance."""

    def __init__(self, most: int, known: Iterable[Tag] = ()) -> None:
        self._most = most
        self._numbers = {tag: number for number, tag in enumerate(known)}
        self.layers = np.array([layer_of(origin) for origin, _, _ in self._numbers], "i1")

    def __len__(self) -> int:
        return len(self._numbers)

    def all(self) -> list[Tag]:
        return list(self._numbers)

    def numbers(self, tags: Iterable[Tag]) -> Array:
        numbers = np.array([self._number(tag) for tag in tags], "i4")
        if len(self.layers) < len(self):
            self.layers = np.array([layer_of(origin) for origin, _, _ in self._numbers], "i1")
        return numbers

    def with_origin(self, *origins: str) -> Array:
        return np.array([origin in origins for origin, _, _ in self._numbers], bool)

    def _number(self, tag: Tag) -> int:
        """Past the cap, new owners are folded together, and then new purposes too. The sums stay exact."""
        if tag not in self._numbers and len(self) >= self._most:
            origin, purpose, _ = tag
            tag = (origin, purpose, OTHER)
            if tag not in self._numbers and len(self) >= 2 * self._most:
                tag = (origin if origin in _KNOWN_ORIGINS else OTHER, OTHER, OTHER)
        return self._numbers.setdefault(tag, len(self))
