import json
import tracemalloc

import pytest

from fleetprof.sources import text_pieces
from tests.sources.samples import T0, read, write


def record(kind, device=0, **fields):
    return json.dumps({"kind": kind, "host": "h", "device": device, "session": "s", **fields})


TASK = record("task", stream=1, task=1, start_ns=T0, end_ns=T0 + 5)
PMU = record("pmu", stream=1, task=1, end_ns=T0 + 5, metrics="aic_mac_ratio", values=[0.5])


def test_one_recording_a_source_with_its_stretches_as_parts(tmp_path):
    session = record("session", workload="own", labels={"a": "1", "b": "2"})
    path = write(tmp_path / "r.jsonl", session, TASK, record("session_end"), TASK, PMU, record("session", 1))
    first, second = read(path, host="other", workload="given", labels={"b": "3"}).recordings
    assert [sorted(part.tables) for part in first.parts] == [["task"], ["pmu", "task"]]
    assert (first.source.host, first.session.workload) == ("h", "given")
    assert first.session.labels == {"a": "1", "b": "3"}
    assert (first.session.pmu, second.session.pmu, second.source.device) == (True, False, 1)
    without = read(path, with_pmu=False).recordings[0]
    assert (without.session.pmu, len(without)) == (False, 2)


@pytest.mark.parametrize(
    "text", [f"\ufeff{TASK}\n{TASK}\n", f"{TASK}\r{TASK}\r", f"{TASK}\r\n{TASK}"], ids=range(3)
)
def test_the_format_names_the_content_however_it_is_saved(tmp_path, text):
    (tmp_path / "saved.jsonl").write_bytes(text.encode())
    saved = read(tmp_path / "saved.jsonl")
    assert (saved.problems, len(saved.only)) == ([], 2)
    assert saved.only.format == read(write(tmp_path / "plain.txt", TASK, TASK)).only.format
    assert saved.only.format != read(write(tmp_path / "other.jsonl", TASK)).only.format


def test_bad_lines_are_named_and_an_endless_one_is_never_held(tmp_path, monkeypatch):
    monkeypatch.setattr(text_pieces, "PIECE_CHARACTERS", 1000)
    path = tmp_path / "r.jsonl"
    path.write_bytes(b"\n".join([TASK.encode(), b"x" * 60_000_000, b'{"kind": "\xff"}', TASK.encode()]))
    tracemalloc.start()
    result = read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000
    assert "line 2: the line is longer" in result.rejections[0]
    assert "line 3: not JSON" in result.rejections[1]
    assert len(result.only) == 2
