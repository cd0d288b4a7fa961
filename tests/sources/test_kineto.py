"""Real traces against the json module, and made-up ones for what those do not show."""

import gzip
import json
import shutil
from collections import Counter
from itertools import accumulate

import polars as pl
import pytest

from fleetprof.sources import kineto_events, kineto_json
from fleetprof.sources.kineto_names import short_name
from tests.sources.samples import HEADER, read, row, tasks_of, write

BASE = 1_759_300_074_000_000_000
ON_DEVICE = {"kernel", "memcpy", "memset", "gpu_memcpy", "gpu_memset"}


def event(cat, name, ts, dur, args=None, pid=77, tid=77):
    """Laid out as Kineto does it, in six lines, and like Kineto it escapes nothing."""
    return (
        f'  {{\n    "ph": "X", "cat": "{cat}", "name": "{name}", "pid": {pid}, "tid": {tid},\n'
        f'    "ts": {ts}, "dur": {dur},\n    "args":\n      {json.dumps(args or {})}\n  }}'
    )


def kernel(name="gemm", ts=1000, dur=5, device=0, args=None):
    return event("kernel", name, ts, dur, {"device": device, "stream": 7, **(args or {})}, device, 7)


def allocation(ts, size, device=0, **args):
    args = {"Device Type": int(device >= 0), "Device Id": device, "Bytes": size} | args
    return json.dumps({"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "ts": ts, "args": args})


def trace(*events, after="", **fields):
    """The first event is on line 2."""
    head = json.dumps({"schemaVersion": 1, "baseTimeNanoseconds": BASE} | fields)[:-1]
    return f'{head}, "traceEvents": [\n' + ",\n".join(events) + f"\n  ]{after}}}"


@pytest.fixture
def read_text(tmp_path):
    def run(text, name="trace.json"):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape") if type(text) is str else text)
        return read(tmp_path / name)

    return run


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(kineto_json, "BLOCK_BYTES", 301)
        monkeypatch.setattr(kineto_json, "_READ_BYTES", 301)


def test_real_traces_equal_the_json_module(captures):
    paths = sorted(captures.glob("kineto-*/*.json.gz"))
    result = read(captures / "kineto-a100", captures / "kineto-v100-memory")
    assert (len({recording.source for recording in result.recordings}), result.problems) == (3, [])
    for path, recording in zip(paths, result.recordings, strict=True):
        whole = json.loads(gzip.decompress(path.read_bytes()))
        events = whole["traceEvents"]
        on_device = [e for e in events if e.get("cat", "").lower() in ON_DEVICE]
        tasks = tasks_of(recording)
        assert Counter(tasks["op_name", "stream", "start_ns", "duration_ns"].rows()) == Counter(
            (e["name"], e["args"]["stream"], e["ts"] * 1000, e["dur"] * 1000) for e in on_device
        )
        assert recording.session.chip == whole["deviceProperties"][0]["name"]

        ops = [e for e in events if e.get("cat") in ("Operator", "cpu_op")]
        by_id = {op["args"]["External id"]: op for op in ops}
        launches = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
        totals = Counter()
        for e in (e for e in on_device if e["cat"].lower() == "kernel"):
            if launch := launches.get(e["args"]["correlation"]):
                around = [op for op in ops if op["ts"] <= launch["ts"] + 1 < op["ts"] + op["dur"]]
                totals[min(around, key=lambda op: op["dur"])["name"]] += e["dur"] * 1000
            else:
                totals[by_id[e["args"]["external id"]]["name"]] += e["dur"] * 1000
        assert (
            dict(tasks.filter(task_type="KERNEL").group_by("op_type").agg(pl.sum("duration_ns")).rows())
            == totals
        )

        changes = [e["args"]["Bytes"] for e in events if e["name"] == "[memory]" and e["args"]["Device Type"]]
        assert bool(changes) == ("v100" in path.parent.name)
        if changes:
            live, sizes = {}, []
            for op, address, size in recording.parts[0].rows("memory_event")["op", "address", "size"].rows():
                assert (address in live) == (op == "free")
                sizes.append(live.setdefault(address, size) if op == "malloc" else -live.pop(address))
            assert Counter(sizes[-len(changes) :]) == Counter(changes)
            assert min(accumulate(sizes)) >= 0


def test_a_copy_in_another_layout_counts_once(captures, tmp_path):
    (path,) = captures.glob("kineto-a100/*.gz")
    whole = json.loads(gzip.decompress(path.read_bytes()))
    whole["traceEvents"].reverse()
    (tmp_path / "sorted.json").write_text(json.dumps(whole, sort_keys=True, separators=(",", ":")))
    assert read(tmp_path).tasks.equals(read(path).tasks)
    shutil.copy(path, tmp_path)
    both = read(tmp_path)
    assert len(both.recordings) == 1
    assert "counts once" in both.notes[0]


def test_times_are_exact_wherever_the_base_time_stands(read_text):
    kernels = kernel(ts="9007199254740.993", dur="0.001"), kernel(ts="9.1e12", dur="12.345")
    expected = [(BASE + 9007199254740993, 1), (BASE + 91 * 10**14, 12345)]
    assert read_text(trace(*kernels)).tasks["start_ns", "duration_ns"].rows() == expected
    late = trace(*kernels, after=f', "baseTimeNanoseconds": {BASE}').replace("baseTime", "other", 1)
    assert read_text(late).tasks["start_ns", "duration_ns"].rows() == expected
    assert "dates are wrong" in read_text(late.replace("baseTime", "other")).notes[0]


def test_kernels_take_type_and_tensors_from_their_op(read_text):
    inputs = {
        "Input Dims": [[8.0, 16], [], [], [[2], [3, 4]]],
        "Input type": ["c10::BFloat16", "Scalar", "long int", "TensorList"],
    }
    text = trace(
        event("cpu_op", "aten::linear", 10, 50, {"External id": 1}),
        event("cpu_op", "aten::addmm", 10, 40, {"External id": 2, **inputs}),
        event("cpu_op", "aten::empty", 12, 2, {"External id": 3}),
        event("cpu_op", "other::thread", 19, 5, {"External id": 4}, tid=78),
        event("Operator", "ProfilerStep#3", 0, 900, {"External id": 5}),
        event("cuda_driver", "cuLaunchKernel", 20, 2, {"correlation": 3}),
        event("cuda_runtime", "cudaLaunchKernel", 55, 2, {"correlation": 11}),
        event("cuda_runtime", "cudaGraphLaunch", 30, 2, {"correlation": 12}),
        event("cuda_runtime", "cudaLaunchKernel", 70, 2, {"correlation": 13}),
        kernel("by_id", 100, args={"External id": 2.0, "grid": [4.0, 3, 2]}),
        kernel("id_is_the_correlation", 110, args={"External id": 3, "correlation": 3}),
        kernel("by_correlation", 120, args={"correlation": 11}),
        kernel("void a::in_graph<int>(int)", 130, args={"External id": 2, "correlation": 12}),
        kernel("outside", 140, args={"External id": 5, "correlation": 13}),
    )
    tasks = read_text(text).tasks
    assert tasks["op_type"].to_list() == ["aten::addmm", "aten::addmm", "aten::linear", "in_graph", "outside"]
    assert tasks["input_shapes", "input_dtypes", "block_num"].row(0) == (
        "8,16;;[2],[3,4]",
        "DT_BF16;INT64;TENSORLIST",
        24,
    )


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void at::native::(anonymous namespace)::pool<float, f(int)::{lambda()#1}>(int)", "pool"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params<int>)", "kernel"),
        ("void cutlass::Kernel2<cutlass_80_gemm_tn>(cutlass_80_gemm_tn::Params)", "cutlass_80_gemm_tn"),
        ("ampere_sgemm_32x32_tn", "ampere_sgemm_32x32_tn"),
        ("my own kernel", "my own kernel"),
        ("void cut::off<float, ", "void cut::off<float, "),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def test_each_device_is_a_recording_and_nccl_is_communication(read_text):
    stated = {
        "Collective name": "all_to_allv",
        "In msg nelems": 64,
        "dtype": "Float",
        "Process Group Name": "0",
    }
    text = trace(
        kernel(),
        kernel("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", 2000, device=1),
        kernel("ncclDevKernel_SendRecv(ncclDevComm*)", 3000, device=1, args=stated),
        deviceProperties=[{"id": 0, "name": "H100"}, {"id": 1, "name": "A10"}],
        distributedInfo={"rank": 9, "nccl_version": "2.21.5"},
        cuda_runtime_version=12040,
        fleetprof={"workload": "llm"},
    )
    first, second = read_text(text, "gpu-7_4242.1700000000000000000.pt.trace.json").recordings
    assert [(r.source.host, r.source.device, r.session.chip) for r in (first, second)] == [
        ("gpu-7", 0, "H100"),
        ("gpu-7", 1, "A10"),
    ]
    assert (first.session.rank, first.session.workload) == (9, "llm")
    assert first.session.labels == {"nccl_version": "2.21.5", "cuda_runtime_version": "12040"}
    assert list(second.parts[0].tables) == ["communication"]
    assert second.parts[0].rows("communication")["op_type", "count", "dtype", "group"].rows() == [
        ("nccl:allreduce", None, "N/A", "N/A"),
        ("nccl:alltoall", 64, "Float", "0"),
    ]


@pytest.mark.parametrize(
    ("worker", "host", "rank"),
    [("node_77", "node", None), ("trainer_3", "unknown", None), ("rank_3", "unknown", 3)],
)
def test_a_worker_name_is_a_host_only_with_the_traces_pid(read_text, worker, host, rank):
    text = trace(event("cpu_op", "aten::mm", 1, 2), kernel())
    recording = read_text(text, f"{worker}.1700000000000.pt.trace.json").only
    assert (recording.source.host, recording.session.rank) == (host, rank)


def test_memory_events_and_samples_even_without_kernels(read_text):
    totals = {"Total Allocated": 900, "Total Reserved": 2048}
    result = read_text(
        trace(
            allocation(2, -100, Addr=-16),
            allocation(1.5, 512, Addr=4096, **totals),
            allocation(3, 8, device=-1, Addr=1),
            allocation(4, "many", Addr=8),
        )
    )
    records = result.only.parts[0]
    assert records.rows("memory_event")["time_ns", "op", "address", "size"].rows() == [
        (BASE + 1500, "malloc", 2**64 - 16, 100),
        (BASE + 1500, "malloc", 4096, 512),
        (BASE + 2000, "free", 2**64 - 16, 100),
    ]
    assert records.rows("memory_sample").drop("order").rows() == [(BASE + 1500, "PyTorch", 900, 2048, None)]
    assert "line 5: `Bytes`" in result.rejections[0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (kernel('say "hi" {'), "a stray quote"),
        (kernel('one " only'), "a stray quote"),
        (kernel()[:-4], "lost bytes"),
        (kernel("caf\udce9"), "is not UTF-8"),
        (kernel(args={"a": "@"}).replace('"@"', "[" * 2000 + "]" * 2000), "nested over 12 levels"),
        (kernel(ts=0, dur=0), "starts and ends at time 0"),
        (kernel(dur=7.4e15), "over 24 hours"),
        (kernel(dur=-1), "is negative"),
        (kernel(ts=2**63 // 1000), "`start_ns` must be"),
        (kernel(ts=2**64), "`ts` is missing, or"),
        (kernel(dur="nan"), "`dur` is missing, or"),
        (kernel(device=-1), "`device` must be"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_event_costs_only_itself(read_text, blocks, bad, cause):
    nested = {"list": [{"name": "x"}, {"name": "y"}]}
    result = read_text(trace(kernel("a", args=nested), bad, kernel("b\\u00e9 }, {", 2000), bad))
    assert result.tasks["op_name"].to_list() == ["a", "bé }, {"]
    assert len(result.rejections) == 2
    assert "trace.json, line 8: " in result.rejections[0]
    assert all(cause in rejection for rejection in result.rejections)


def test_a_trace_on_one_line_names_the_event(read_text):
    result = read_text(trace(kernel(), kernel('"'), kernel(ts=2000)).replace("\n", ""))
    assert result.tasks.height == 2
    assert "trace.json, event 2: " in result.rejections[0]


def test_a_stray_quote_in_a_python_call_loses_nothing(read_text):
    result = read_text(
        trace(kernel(), event("python_function", 'Library("x")\n(1): <module>', 1, 2), kernel())
    )
    assert (result.tasks.height, result.rejections, len(result.notes)) == (2, [], 1)


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode(), 0)])
def test_a_cut_off_trace_keeps_its_whole_events(read_text, blocks, pack):
    result = read_text(pack(trace(*(kernel(ts=ts) for ts in range(1, 6))))[:-40])
    assert result.tasks.height == 4
    (rejection,) = result.rejections
    assert "line 26: the trace is cut off" in rejection


def test_damaged_fields_around_the_events_leave_the_times_right(read_text):
    result = read_text(trace(kernel(), deep="@").replace('"@"', "[" * 5000 + "]" * 5000))
    assert result.tasks["start_ns"].to_list() == [BASE + 10**6]
    assert "the fields before the events are left out" in result.rejections[0]


def test_a_gzip_with_a_wrong_checksum_is_refused(read_text):
    result = read_text(gzip.compress(trace(kernel(dur=5555)).encode(), 0).replace(b"5555", b"5556"))
    assert result.recordings == []
    assert "gzip data is damaged" in result.rejections[0]


def test_reading_stops_in_endless_padding(read_text):
    padding = gzip.compress(b" " * 2**24)
    result = read_text(gzip.compress(trace(kernel())[:-2].encode()) + padding * 256)
    assert result.tasks.height == 1
    assert "hold no whole event" in result.rejections[0]


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (kineto_json, "INFLATION_FREE_BYTES", "inflates over"),
        (kineto_events, "MAX_KEPT_BYTES", "shorter span"),
    ],
)
def test_reading_stops_at_a_limit(read_text, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 1000)
    result = read_text(gzip.compress(trace(*[kernel("k" * 4000)] * 5000).encode()))
    assert 0 < result.tasks.height < 5000
    (rejection,) = result.rejections
    assert cause in rejection


def test_other_json_is_passed_over_in_a_folder_and_refused_by_name(captures, tmp_path):
    others = [path for path in captures.rglob("*.json") if path.is_file()]
    assert len(others) > 30
    assert not any(map(kineto_json.holds_trace, others))
    write(tmp_path / "kernel_details.csv", HEADER, row())
    view = write(tmp_path / "trace_view.json", f"[{kernel()}]")
    assert read(tmp_path).problems == []
    assert "not a PyTorch trace" in read(view).rejections[0]


def test_a_trace_of_the_cpu_alone_says_so(read_text):
    assert "no usable device event" in read_text(trace(event("cpu_op", "aten::mm", 1, 2))).rejections[0]
    assert "no usable device event" in read_text(trace()).rejections[0]
