import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetprof.sources.raw.lookups import latest
from tests.sources.raw.builder import MEMCPY, Capture, spans
from tests.sources.samples import read

START, END = 0, 1


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([(START, 10), (START, 900), (END, 905)], [(900, 905)]),
        ([(END, 5), (START, 10), (END, 20), (END, 900)], [(10, 20)]),
        # Equal counts, which msprof would pair by position.
        ([(START, 10), (START, 500), (END, 505), (END, 900)], [(500, 505)]),
        ([(START, 10), (END, 20), (START, 20), (END, 20)], [(10, 20), (20, 20)]),
        ([(START, 30), (END, 40), (START, 10), (END, 20)], [(10, 20), (30, 40)]),
    ],
)
def test_pairing(capture, log, expected):
    capture.launch("mm", 1)
    for type, tick in log:
        capture.log(type, 1, tick)
    result = read(capture.write())
    assert [span[1:] for span in spans(result)] == expected
    lost = len(log) - 2 * len(expected)
    assert [str(p).rpartition("is lost: ")[2] for p in result.problems] == ([str(lost)] if lost else [])


def test_a_start_is_not_joined_to_the_end_of_a_later_replay(capture):
    capture.launch("a", 1)
    capture.log(START, 1, 10)
    capture.kernel("b", 2, 30, 40)
    capture.log(END, 1, 90_000)
    capture.kernel("long", 1, 5, 99_000, stream=3)
    assert spans(read(capture.write())) == [("long", 5, 99_000), ("b", 30, 40)]


@pytest.mark.parametrize(
    ("expanded", "words", "entry", "stream", "task"),
    [
        (False, (0x0805, 0xF123), 0, 5, 0xF123),
        (False, (0xB005, 0xE123), 0, 5, 0xA123),
        (False, (0x2ABC, 0xD805), 0, 5, 0xDABC),
        (True, (0x3005, 0xF123), 0, 0x3005, 0xF123),
        (True, (0x8123, 0xB005), 0, 0x3005, 0x8123),
        (True, (0x8123, 0xB005), 4, 0x0123, 0xB005),
    ],
)
def test_id_encodings(capture, expanded, words, entry, stream, task):
    capture.host("compact.expand_stream_spec", 64, 0, bytes([expanded]), age="unaging")
    capture.launch("mm", task, stream)
    capture.run(words[1], 10, 20, words[0], entry=entry)
    assert read(capture.write()).tasks.select("op_name", "stream", "task").rows() == [("mm", stream, task)]


def test_a_late_flip_takes_the_tasks_that_had_wrapped(capture):
    for place, (name, task) in enumerate([("a", 0), ("b", 1), ("c", 65_535), ("d", 0), ("e", 1)]):
        capture.kernel(name, task, 10 * place, 10 * place + 5)
    capture.host_flip(task=2)
    capture.device_flip(50, task=2)
    capture.kernel("f", 3, 60, 65)
    # A stream that is destroyed and made again starts a batch too.
    capture.host_flip(task=65_535, flip=65_535)
    capture.device_flip(70, task=65_535, flip=65_535)
    capture.kernel("g", 3, 80, 85)
    result = read(capture.write())
    assert (result.tasks["op_name"].to_list(), result.problems) == (list("abcdefg"), [])
    assert result.tasks["batch"].to_list() == [0, 0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize("kept", ["host", "device"])
def test_a_lost_flip_is_not_passed_off_as_a_replay(capture, kept):
    capture.kernel("other", 9, 1, 2)
    capture.kernel("a", 1, 10, 15)
    capture.host_flip() if kept == "host" else None
    capture.kernel("b", 1, 30, 35)
    capture.device_flip(20) if kept == "device" else None
    (rejection,) = read(capture.write()).rejections
    assert "a flip of stream 2 is lost" in rejection


def test_an_old_driver_has_no_flips_and_matches_in_order(capture):
    capture.info["drvVersion"] = 466_701
    capture.kernel("a", 1, 10, 15)
    capture.kernel("b", 1, 30, 35)
    capture.run(1, 50, 55)
    assert read(capture.write()).tasks["op_name"].to_list() == ["a", "b", "b"]


def test_what_counts_as_a_kernel(capture):
    capture.kernel("before", 1, -30, -20)
    capture.kernel("straddling", 2, -10, 10)
    capture.launch("twice", 3)
    capture.kernel("twice", 3, 20, 25)
    capture.track(5, 4, type=MEMCPY)
    capture.run(4, 30, 35)
    capture.run(5, 40, 45, entry=5)
    capture.run(6, 50, 55)
    capture.launch("never", 7)
    assert spans(read(capture.write())) == [("straddling", -10, 10), (None, 20, 25), (None, 50, 55)]


def test_dynamic_profiling_drops_the_first_replay(capture):
    capture.sample["dynamic"] = "on"
    capture.kernel("replayed", 1, 10, 15)
    capture.kernel("once", 2, 20, 25)
    capture.run(1, 30, 35)
    assert spans(read(capture.write())) == [("once", 20, 25), ("replayed", 30, 35)]


def test_each_device_has_its_own_launches(tmp_path):
    capture = Capture(tmp_path / "PROF_1", devices=(2, 10))
    capture.kernel("a", 1, 10, 15, device=10)
    capture.kernel("b", 1, 10, 15, device=2)
    result = read(capture.write())
    found = [(r.source.device, r.parts[0].rows("task_info")["op_name"].item()) for r in result.recordings]
    assert (found, result.problems) == ([(2, "b"), (10, "a")], [])


PAIRS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), max_size=12)


@settings(max_examples=200, deadline=None)
@given(PAIRS.map(sorted), PAIRS)
def test_latest_is_the_last_row_of_the_key_that_is_no_later(rows, wanted):
    (times, keys), (wanted_times, wanted_keys) = (np.array(p, int).reshape(-1, 2).T for p in (rows, wanted))
    expected = [
        max((row for row, (t, k) in enumerate(rows) if k == key and t <= time), default=-1)
        for time, key in wanted
    ]
    assert latest(keys, times, wanted_keys, wanted_times).tolist() == expected
