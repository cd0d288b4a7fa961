import struct

from tests.sources.raw.builder import AICPU, AIVEC, FFTS_PLUS, HCCL, MIX_AIC, MODEL, tensor
from tests.sources.samples import NO_ID, read


def described(capture, *fields):
    """Runs tasks 1 to 4 once each. Gives the fields of those that have a task info."""
    for task in range(1, 5):
        capture.run(task, 10 * task, 10 * task + 5, entry=3)
    return read(capture.write()).tasks.select(fields).rows()


def test_records_go_to_the_innermost_node_of_their_thread(capture):
    capture.interval(120, 140, "inner")
    capture.interval(100, 200, "outer")
    capture.interval(110, 190, "beside", thread=8)
    capture.interval(150, 150, "empty")
    for stamp, name, thread in [(140, "inner", 7), (200, "outer", 7), (190, "beside", 8)]:
        capture.basic(stamp, name, thread=thread)
    for task, (stamp, thread) in enumerate([(120, 7), (130, 7), (135, 8), (150, 7)], 1):
        capture.track(stamp, task, thread=thread)
    assert described(capture, "op_name") == [("outer",), ("inner",), ("beside",), ("outer",)]


def test_tensors(capture):
    stamp = capture.launch("long", 1)
    capture.tensors(stamp - 1, "long", tensor(dims=(99,)))
    capture.tensors(stamp, "long", *(tensor(dims=(size,)) for size in range(1, 6)))
    capture.tensors(stamp, "long", tensor(dims=(6,)), tensor(1, (7, 0, 9), dtype=27, format=29))
    odd = tensor(dims=(), dtype=999, format=4 | 3 << 8), tensor(dims=(2**32 - 1,) * 8, format=NO_ID)
    capture.tensors(capture.launch("odd", 2), "odd", *odd)
    capture.tensors(capture.launch("none", 3), "another op", tensor())
    fields = (
        "input_shapes",
        "input_dtypes",
        "input_formats",
        "output_shapes",
        "output_dtypes",
        "output_formats",
    )
    assert described(capture, *fields) == [
        ("1;2;3;4;5;6", ";".join(["FLOAT16"] * 6), ";".join(["ND"] * 6), "7", "DT_BF16", "FRACTAL_NZ"),
        (";" + ",".join(["4294967295"] * 8), "999;FLOAT16", "FRACTAL_Z:3;UNDEFINED", *["N/A"] * 3),
        ("N/A",) * 6,
    ]


def test_a_static_graph_is_described_once_and_replayed(capture):
    capture.interval(1000, -1, 17, MODEL)
    capture.launch("mm", 1, age="unaging")
    capture.interval(capture.stamp + 1, -1, 17, MODEL)
    capture.launch("eager", 2)
    capture.run(1, 100, 105)
    static = ("mm", "static", 17)
    assert described(capture, "op_name", "op_state", "model_id") == [
        static,
        ("eager", "dynamic", NO_ID),
        static,
    ]


def test_an_ffts_plus_task_counts_by_its_subtasks(capture):
    stamp = capture.launch("wrapper", 1, type=FFTS_PLUS, task_type=6)
    for name, contexts in {"a": (0, 2), "b": (1,)}.items():
        capture.basic(stamp, name)
        capture.contexts(stamp, name, *contexts)
        capture.tensors(stamp, name, tensor(dims=(len(contexts),)))
    for context in range(3):
        capture.run(1, 11 + context, 14, context=context)
    capture.run(1, 10, 15)
    result = read(capture.write())
    assert result.tasks.select("op_name", "context", "input_shapes").rows() == [
        ("a", 0, "2"),
        ("b", 1, "1"),
        ("a", 2, "2"),
    ]
    assert "never checked on a real capture" in result.notes[0]


def test_kernels_outside_any_node(capture):
    def mark(stamp, destroyed, stream):
        capture.host(
            "compact.capture_stream_info", 64, stamp, struct.pack("<5H", destroyed, stream, 0, 42, 0)
        )

    op = struct.pack("<5IHH", 42, 0, 2, 1, 2, 8, 0) + struct.pack(
        "<2Q16x", *map(capture.hash, ("add", "Add"))
    )
    for tensors in ([tensor()] * 3, [tensor(1)]):
        body = op + struct.pack("<II", 1, len(tensors)) + b"".join(tensors)
        capture.host("additional.capture_op_info", 256, 30, body)
    mark(10, 0, 2)
    capture.track(20, 1, type=AIVEC, name="add_kernel")
    capture.track(21, 2, type=AIVEC, name="bare", blocks=(6, 0))
    mark(40, 1, 0xFFFF)
    capture.track(50, 3, type=MIX_AIC, name="mix", blocks=(4, 2))
    capture.run(3, 31, 34, context=0)
    fields = (
        "op_name",
        "op_type",
        "task_type",
        "model_id",
        "block_num",
        "mix_block_num",
        "hf32",
        "input_shapes",
    )
    assert described(capture, *fields) == [
        ("add", "Add", "AI_VECTOR_CORE", 42, 8, 0, "YES", "8,16;8,16;8,16"),
        ("bare", "bare", "AI_VECTOR_CORE", 42, 6, 0, "N/A", "N/A"),
        ("mix", "mix", "MIX_AIC", NO_ID, 4, 8, "N/A", "N/A"),
    ]


def test_a_kernel_whose_basic_info_is_lost_is_unmatched_above_level_0(capture):
    capture.launch("mm", 1)
    capture.interval(10, 20, "lost")
    capture.track(15, 2)
    assert described(capture, "op_name", "op_type") == [("mm", "MM"), (None, None)]
    capture.sample["prof_level"] = "level0"
    assert read(capture.write()).tasks["op_name", "op_type"].rows() == [("mm", "N/A"), ("lost", "N/A")]


def test_kernels_inside_a_collective_are_not_compute(capture):
    for task, type in enumerate((0, AICPU), 1):
        stamp = capture.launch("launch", task, type=type)
        capture.interval(stamp - 20, stamp - 5, "hcom_allReduce_", HCCL)
    capture.launch("outside", 3, type=AICPU, task_type=9)
    assert described(capture, "op_name", "task_type") == [
        ("hcom_allReduce_", "COMMUNICATION"),
        ("hcom_allReduce_", "HCCL_AI_CPU"),
        ("outside", "AI_CPU"),
    ]
    assert "communication ops are not decoded" in read(capture.folder).rejections[0]
