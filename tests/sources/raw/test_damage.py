"""What cannot be decoded is named, and never passes for a whole result."""

import os
import random
import shutil

import pytest

from tests.sources.raw.builder import spans, tensor, write_slice
from tests.sources.samples import HEADER, read, row, write

LOG = "device_0/data/stars_soc.data.0.slice_"
EXPORT = "mindstudio_profiler_output/op_summary_20250101000000.csv"


@pytest.fixture
def whole(capture):
    for task in range(4):
        capture.kernel("mm", task, 10 * task, 10 * task + 5)
        capture.tensors(capture.stamp, "mm", tensor())
        capture.pmu(task, 10 * task + 4, 100)
    return capture


def remove(folder, pattern):
    for path in folder.glob(pattern):
        path.unlink()


def cut_in_two(folder, at=100):
    content = (folder / f"{LOG}0").read_bytes()
    write_slice(folder / f"{LOG}0", content[:at])
    write_slice(folder / f"{LOG}1", content[at:])
    return folder


def wrong_magic(capture):
    for _ in range(50):
        capture.slices["device_0/data/stars_soc.data.0"] += b"\xff" * 64
    capture.write()


def unknown_types(capture):
    for _ in range(50):
        capture.pmu(0, 0, 0, type=57)
    capture.write()


def with_sample(**fields):
    return lambda capture: (capture.sample.update(fields), capture.write())


def with_slice(name):
    return lambda capture: write_slice(capture.write() / f"host/data/{name}.slice_0", b"")


GAPS = {
    "stars_soc.data has 50 records with a wrong magic number": wrong_magic,
    "ffts_profile.data has 50 records of unknown type (57)": unknown_types,
    "sample-based PMU": with_sample(ai_core_profiling_mode="sample-based"),
    "the group `Custom`": with_sample(aiv_metrics="Custom"),
    "communication ops are not decoded": with_slice("aging.compact.hccl_op_info"),
    "variable.capture_op_info are not decoded": with_slice("unaging.variable.capture_op_info"),
    "launched on device 3": lambda capture: (capture.launch("mm", 1, device=3), capture.write()),
    "does not describe most": lambda capture: remove(capture.write(), "host/data/*basic_info*"),
    "was never closed": lambda capture: remove(capture.write(), f"{LOG}0.done"),
    "was closed with 512": lambda capture: os.truncate(capture.write() / f"{LOG}0", 384),
    "ends in the middle of a record": lambda capture: remove(cut_in_two(capture.write(), 300), f"{LOG}1*"),
    "lacks 1 slice": lambda capture: remove(cut_in_two(capture.write()), f"{LOG}0*"),
    "task_track is missing": lambda capture: remove(capture.write(), "host/data/*task_track*"),
    "lacks 1 op name": lambda capture: remove(capture.write(), "host/data/*hash_dic*"),
    "dictionary of types is missing": lambda capture: remove(capture.write(), "host/data/*type_info*"),
}


@pytest.mark.parametrize("cause", GAPS)
def test_a_gap_is_rejected_once_unless_an_export_fills_it(whole, cause):
    GAPS[cause](whole)
    result = read(whole.folder)
    (rejection,) = result.rejections
    assert "the result is incomplete" in rejection and rejection.count(cause) == 1
    assert result.only.format == "raw:1" and result.tasks.height >= 2

    write(whole.folder / EXPORT, HEADER, row())
    result = read(whole.folder)
    (note,) = result.problems
    assert (result.only.format, cause in note.cause, note.rejected) == ("op_summary:1", True, False)

    write(whole.folder / EXPORT)
    result = read(whole.folder)
    assert (result.only.format, result.rejections) == ("raw:1", [rejection])


def test_records_straddle_slices_which_are_ordered_by_number(whole):
    expected = spans(read(whole.write()))
    content = (whole.folder / f"{LOG}0").read_bytes()
    for number, start in enumerate(range(0, len(content), 41)):
        write_slice(whole.folder / f"{LOG}{number}", content[start : start + 41])
    result = read(whole.folder)
    assert (spans(result), result.problems) == (expected, [])


def test_records_that_the_device_dropped_are_noted(whole):
    content = whole.slices["device_0/data/stars_soc.data.0"]
    whole.slices["device_0/data/stars_soc.data.0"] = content[:128] + content[256:]
    assert "stars_soc.data skips records" in read(whole.write()).notes[-1]


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("info.json.0", '"5"', '"4"', "raw slices of Ascend310P are not decoded: export it"),
        ("info.json.0", '"50"', '"0"', "info.json.0 is damaged: `hwts_frequency` is out of range"),
        ("info.json.0", '"1000"', '"nan"', "`aic_frequency` is out of range"),
        ("start_info.0", '"5000"', f'"{"9" * 400}"', "start_info.0 is damaged"),
        ("dev_start.log.0", "cntvct", "tick", "dev_start.log.0 is damaged: it lacks 'cntvct'"),
        ("sample.json", "416", "xyz", "sample.json is damaged"),
    ],
)
def test_unusable_metadata_is_named(whole, file, old, new, cause):
    path = whole.write() / "device_0" / file
    path.write_text(path.read_text().replace(old, new))
    result = read(whole.folder)
    assert (result.recordings, cause in result.rejections[0]) == ([], True)


def test_huge_claims(whole):
    whole.tensors(whole.stamp, "mm", count=2**32 - 1)
    whole.kernel("far", 9, 2**62, 2**62 + 5)
    whole.write()
    write_slice(whole.folder / f"{LOG}999999999", b"")
    result = read(whole.folder)
    assert result.tasks.height == 4
    assert "lacks 999,999,998 slices" in result.rejections[0] and "`start_ns` must be" in result.rejections[1]

    os.truncate(whole.folder / f"{LOG}0", 2**40)
    assert "over the limit" in read(whole.folder).rejections[0]


def test_endless_nesting_is_refused(whole):
    for depth in range(100):
        whole.interval(100 + depth, 900 - depth, "mm")
    assert "nested over 16 deep" in read(whole.write()).rejections[0]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice((1, 3, 30))):
        place = rng.randrange(len(content) + 1)
        filler = rng.choice((b"\xff" * 8, bytes(8), b"\x80", rng.randbytes(2), b"9" * 30, b"-"))
        content[place : place + len(filler)] = filler
    return bytes(content[: rng.choice((0, rng.randrange(len(content)), *[len(content)] * 4))])


def test_random_damage_gives_a_result_or_a_cause(captures, whole):
    """The capture that msprof was tried on, with every other kind of record added."""
    whole.host("additional.capture_op_info", 256, 1, bytes(60) + b"\1\0\0\0" + tensor())
    whole.host("compact.capture_stream_info", 64, 1, b"\0\0\2")
    whole.host("compact.expand_stream_spec", 64, 1, b"\0")
    whole.slices["device_0/data/lpmFreqConv.data.0"] = b"\1" * 888
    (edge,) = (captures / "synthetic-910b-edge").glob("PROF_*")
    ignored = shutil.ignore_patterns("mindstudio*")
    folder = shutil.copytree(
        edge, whole.write(), ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    files = [path for path in sorted(folder.glob("*/**/*.*")) if path.suffix != ".done"]
    rng = random.Random(1)
    for _ in range(int(os.environ.get("FLEETPROF_FUZZ_ROUNDS", 60))):
        originals = {path: path.read_bytes() for path in rng.sample(files, 3)}
        for path, content in originals.items():
            path.write_bytes(mutated(content, rng))
        result = read(folder)
        assert result.recordings or result.rejections
        for path, content in originals.items():
            path.write_bytes(content)
