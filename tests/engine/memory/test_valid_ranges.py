"""The sanitizer's own examples of carving, extracting and merging."""

import numpy as np
import pytest

from fleetprof.engine.arrays import Columns
from fleetprof.engine.limits import Limits
from fleetprof.engine.memory.tags import Tags
from fleetprof.engine.memory.valid_ranges import extracted
from tests.memory_making import fed, free, malloc, view

HEAP, REGION = "MSTX_HEAP", "MSTX_REGION"
POOL = [malloc(0x100, 100), malloc(0x200, 100)]


def ranges(*records, **options):
    return view(fed(*records, **options), "memory-ranges").data["address", "bytes"].rows()


@pytest.mark.parametrize(
    ("heaps", "expected"),
    [
        ([(0x164, 156)], [(0x100, 100), (0x200, 100)]),
        ([(0x164, 156), (0x200, 100)], [(0x100, 100)]),
        ([(0x164, 156), (0x200, 100), (0x120, 50)], [(0x100, 32), (0x152, 18)]),
        ([(0x100, 10), (0x110, 10), (0x112, 2), (0x260, 5)], [(0x10A, 6), (0x11A, 74), (0x200, 100)]),
    ],
)
def test_heaps_carve_the_range_that_contains_them(heaps, expected):
    assert ranges(*POOL, *(malloc(*heap, HEAP) for heap in heaps)) == expected


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        (
            f"100 RT 200 EXTRA 300 HAL 400 EXTRA 500 ACL 600 EXTRA 700 {HEAP} 800 BYPASS 900 {REGION} "
            "1000 BYPASS 1100 MANUAL",
            [0x200, 0x400, 0x600, 0x800, 0x1000, 0x1100],
        ),
        (
            f"100 RT 200 ACL 200 {HEAP} 300 RT 400 BYPASS 500 {REGION} 600 BYPASS 700 MANUAL",
            [0x400, 0x500, 0x600, 0x700, 0x100, 0x300],
        ),
    ],
)
def test_operands_take_precedence(blocks, expected):
    words, tags = blocks.split(), Tags(100)
    addresses = np.array([int(word, 16) for word in words[::2]], "u8")
    numbers = tags.numbers((origin, "", "") for origin in words[1::2])
    starts, stops = extracted(Columns(address=addresses, size=np.full(len(numbers), 100), tag=numbers), tags)
    assert (starts.tolist(), set((stops - starts).tolist())) == (expected, {100})


def test_ranges_that_overlap_or_touch_merge():
    small = [(0x400, REGION), (0x100, "RT"), (0x200, "ACL"), (0x110, "RT"), (0x600, "BYPASS"), (0x200, HEAP)]
    blocks = [malloc(address, 100, origin) for address, origin in [*small, (0x600, "RT")]]
    found = ranges(*blocks, malloc(0x300, 256, "BYPASS"), malloc(0x500, 256, "MANUAL"))
    assert found == [(0x100, 116), (0x300, 356), (0x500, 356)]


def test_freed_and_empty_operands_hide_nothing():
    operands = [malloc(0x110, 8, "EXTRA"), free(0x110, "EXTRA"), malloc(0x120, 0, "EXTRA")]
    assert ranges(*POOL, *operands) == [(0x100, 100), (0x200, 100)]


def test_a_list_that_is_cut_short_says_so():
    found = view(fed(*POOL, limits=Limits(memory_ranges=1)), "memory-ranges")
    assert found.data["start", "end"].rows() == [("0x100", "0x164")]
    assert "Left out: 1 range" in found.notes[0]
