"""The memory readers, on real captures against their own totals, and on made-up files."""

import csv
import shutil
import sqlite3
from contextlib import closing

import pytest

from fleetprof.engine.limits import Limits
from fleetprof.sources.reading import Overrides, read_paths
from tests.making import Rig
from tests.memory_making import summary, view
from tests.sources.samples import read

MIB = 2**20
OUTPUT = "ASCEND_PROFILER_OUTPUT"


def through_engine(*paths, task_rows=False):
    rig, result = Rig(limits=Limits.none(), task_rows=task_rows), read(*paths, with_pmu=False)
    for recording in result.recordings:
        rig.feed(list(recording.frames(for_wire=False)))
    return rig, result


def peaks(rig, column="allocated_max_bytes"):
    return dict(view(rig, "memory-components").data.drop_nulls(column)["component", column].rows())


def own_peaks(path, column):
    found = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        if row[column]:
            found[row["Component"]] = max(found.get(row["Component"], 0), round(float(row[column]) * MIB))
    return found


def query(path, sql):
    with closing(sqlite3.connect(f"file:{path}?mode=ro&immutable=1", uri=True)) as db:
        return db.execute(sql).fetchall()


def written(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(
    "name",
    [
        "torch-qwen3-training/rank_0_ascend_pt",
        "torch-csv-level0/rank1_ascend_pt",
        "torch-csv-level1/rank0_ascend_pt",
    ],
)
def test_peaks_are_the_captures_own_and_the_holders_add_up_to_them(captures, name):
    folder = captures / name / OUTPUT
    rig, result = through_engine(folder.parent)
    assert {"task", "memory_event", "memory_sample"} <= result.only.parts[0].tables.keys()
    assert not result.problems
    allocated = own_peaks(folder / "memory_record.csv", "Total Allocated(MB)")
    # One capture's table lacks a block of 64 KiB that the graph engine took meanwhile.
    listed = allocated["PTA+GE"] - (2**16 if "level0" in name else 0)
    assert peaks(rig) == allocated | {"ledger": listed}
    modules = own_peaks(folder / "npu_module_mem.csv", "Total Reserved(MB)")
    reserved = own_peaks(folder / "memory_record.csv", "Total Reserved(MB)")
    assert peaks(rig, "reserved_max_bytes") == reserved | {f"module:{n}": size for n, size in modules.items()}
    assert summary(rig, "peak_bytes", "illegal_frees", "unknown_frees") == (allocated["PTA+GE"], 0, 0)
    assert view(rig, "memory-holders").data.filter(moment="peak")["bytes"].sum() == listed
    assert view(rig, "memory-ranges").data.is_empty()


def test_the_db_gives_its_own_peaks(captures):
    (path,) = (captures / "torch-db/level1/rank1_ascend_pt").rglob("ascend_*.db")
    rig, _ = through_engine(path)
    named = "JOIN STRING_IDS ON id = {} GROUP BY value"
    own = dict(
        query(path, "SELECT value, max(totalAllocated) FROM MEMORY_RECORD " + named.format("component"))
    )
    assert peaks(rig) == own | {"ledger": own["PTA+GE"]}
    whole = dict(query(path, "SELECT value, max(hbm) FROM NPU_MEM " + named.format("type")))
    reserved = peaks(rig, "reserved_max_bytes")
    assert (reserved["APP"], reserved["Device"]) == (whole["app"], whole["device"])
    assert reserved["module:HCCL"] > 0


def test_an_old_msprof_db_gives_the_graph_engines_blocks(captures):
    path = captures / "msprof-db-old/msprof_0.db"
    ((peak,),) = query(path, "SELECT max(totalAllocate) FROM NPU_OP_MEM")
    assert summary(through_engine(path)[0], "component", "peak_bytes", "illegal_frees") == ("GE", peak, 0)


def test_rounded_times_give_a_peak_and_no_timeline(captures):
    rig, result = through_engine(captures / "torch-csv-2023/test_rank_1", task_rows=True)
    assert summary(rig, "peak_bytes") == (round(4599.740723 * MIB),)
    timeline = view(rig, "memory-timeline")
    assert timeline.data.is_empty()
    assert "spreadsheet" in timeline.notes[1]
    assert "a spreadsheet rounded the times" in result.notes[0]


def test_the_timeline_of_files_is_finer_than_a_window(captures):
    rig, _ = through_engine(captures / "torch-qwen3-training", task_rows=True)
    steps = view(rig, "memory-timeline").data.filter(component="PTA")
    assert 20 < steps.height <= 100
    assert steps["allocated_max_bytes"].max() == peaks(rig)["PTA"] > steps["allocated_max_bytes"][0]


def test_memory_is_read_only_when_needed_and_leaves_the_session_as_it_is(captures):
    for path in (
        captures / "torch-csv-level1/rank0_ascend_pt",
        next(captures.glob("kineto-v100-memory/*.gz")),
    ):
        (without,) = read_paths([path], Overrides(), pytest.fail, with_memory=False)
        assert not any(kind.startswith("memory") for kind in without.parts[0].tables)
        rig, result = through_engine(path)
        assert result.only.source == without.source
        assert peaks(rig)["ledger"] > 2**30


def test_memory_tables_beside_one_loose_task_table_join_it(captures, tmp_path):
    folder = captures / "torch-csv-level1/rank1_ascend_pt" / OUTPUT
    shutil.copy(folder / "operator_memory.csv", tmp_path)
    alone = through_engine(tmp_path)[0]
    assert peaks(alone)["PTA"] == own_peaks(folder / "memory_record.csv", "Total Allocated(MB)")["PTA"]
    shutil.copy(folder / "kernel_details.csv", tmp_path)
    assert {"task", "memory_event"} <= read(tmp_path).only.parts[0].tables.keys()


def test_real_dumps_give_pool_totals_driver_blocks_and_ranges(captures):
    rig, result = through_engine(captures / "memscope-csv/example/compare/leaks.csv")
    assert not result.problems
    assert summary(rig, "component", "peak_bytes", "illegal_frees") == ("PTA", 20_782_080, 0)
    assert ("0x12c041400000", 20 * MIB) in view(rig, "memory-ranges").data["start", "bytes"].rows()
    owners = view(rig, "memory-holders").data.filter(moment="peak")["owner"]
    assert owners.str.starts_with("torch._ops.aten.").any()

    rig, result = through_engine(captures / "memscope-csv/test")
    assert view(rig).data["illegal_frees"].to_list() == [0, 0, 0]
    assert rig.rows("memory")["end_ns"].min() // 10**9 == 1_746_006_014


def test_a_whole_dump_is_judged(tmp_path):
    rows = [
        ("SYSTEM", "acl init", "N/A", "N/A", ""),
        ("MALLOC", "HAL", "0", "0x100", '"{addr:0x100,size:64,owner:,MID:7}"'),
        ("MALLOC", "HAL", "host", "0x900", '"{size:64}"'),
        ("MALLOC", "HAL", "0", "0x200", '"{}"'),
        ("ACCESS", "WRITE", "0", "0x120", '"{size:64}"'),
        ("FREE", "HAL", "N/A", "0x100", ""),
        ("FREE", "HAL", "N/A", "0x100", ""),
        ("FREE", "HAL", "0", "here", ""),
    ]
    lines = [f"{e},{t},N/A,{18 * 10**17 + n},1,1,{d},{p},{a}" for n, (e, t, d, p, a) in enumerate(rows)]
    header = "Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Ptr,Attr"
    rig, result = through_engine(written(tmp_path / "dump.csv", header, *lines))
    assert summary(rig, "live_bytes", "peak_bytes", "double_frees", "outside_accesses") == (0, 64, 1, 1)
    assert [text.partition(", ")[2] for text in result.rejections] == [
        "line 5: `Attr` has no size",
        "line 9: `Ptr` must be an address, not 'here'",
    ]
    assert "1 of its events are on the host" in result.notes[0]


def test_a_bad_row_is_named_and_the_rest_is_read(tmp_path):
    path = written(
        tmp_path / "memory_record.csv",
        "Component;Timestamp(us);Total Allocated(KB);Total Reserved(KB);Device",
        "GE;1700000000000001,5;1,5;4;NPU:3",
        "GE;soon;9;9;NPU:3",
        "GE;1700000000000002,5;much;9;NPU:3",
        "GE;1700000000000003,5;-9;9;NPU:3",
        "GE;1700000000000004,5;9;9;",
    )
    rig, result = through_engine(path)
    assert summary(rig, "device", "peak_bytes", "reserved_bytes") == (3, 1536, 4096)
    causes = [
        "3: `Timestamp(us)` must",
        "4: `Total Allocated(KB)` must",
        "5: `allocated_bytes`",
        "6: `device`",
    ]
    for rejection, cause in zip(result.rejections, causes, strict=True):
        assert rejection.startswith(f"{path}, line {cause}")


def test_msprofs_op_table_gives_releases_by_duration(tmp_path):
    path = written(
        tmp_path / "operator_memory_20270102030405.csv",
        "Device_id,Name,Size(KB),Allocation Time(us),Duration(us),Allocation Total Allocated(KB),Device",
        "0,Conv,4,1700000000000000,10,104,NPU:0",
        "0,Relu,2,1700000000000005,,106,NPU:0",
        "0,Cast,1,1700000000000010,0,53,NPU:0",
    )
    held = view(through_engine(path)[0], "memory-holders").data
    earlier = "(allocated before the capture)"
    assert [
        (moment, owner, size // 1024) for moment, owner, size in held["moment", "owner", "bytes"].rows()
    ] == [
        ("peak", earlier, 100),
        ("peak", "Conv", 4),
        ("peak", "Relu", 2),
        ("last", earlier, 50),
        ("last", "Relu", 2),
    ]


def test_a_broken_memory_table_leaves_the_tasks_and_the_other_tables(captures, tmp_path):
    capture = shutil.copytree(captures / "torch-csv-level0/rank0_ascend_pt", tmp_path / "copy")
    (capture / OUTPUT / "operator_memory.csv").unlink()
    written(capture / OUTPUT / "operator_memory.csv", "Name,Allocation Time(us)")
    result = read(capture)
    assert {"task", "memory_sample"} <= result.only.parts[0].tables.keys()
    assert "operator_memory.csv: it is not a memory table: no header has `Size(MB)`" in result.rejections[0]
