import json
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from fleetprof.errors import BadInputError
from fleetprof.records.columns import Records
from fleetprof.records.frame import MAX_INFLATED_BYTES, Frame, decode_frame, encode_frame, pack, unpack
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import MAX_LABEL_BYTES, MAX_LABELS, MAX_TENSOR_BYTES
from fleetprof.records.session import Session
from tests.making import EVERY_KIND, SOURCE, Rig, Sender, as_records, info, pmu, task

ZSTD = pa.Codec("zstd")


def a_frame():
    return encode_frame(Sender().frames(info(1), task(1))[0])


def with_header(message, body=None, **changes):
    header, old_body = map(bytes, unpack(message))
    return pack(json.dumps(json.loads(header) | changes).encode(), old_body if body is None else body)


def test_every_kind_survives_the_wire():
    frames = Sender(workload="w", rank=3, labels={"a": "ü"}).frames(*EVERY_KIND, watermark=77)
    assert {name for frame in frames for name in frame.records.tables} == {
        record["kind"] for record in EVERY_KIND
    }
    for frame in frames:
        decoded = decode_frame(encode_frame(frame))
        decoded.inflated_bytes = 0
        assert decoded == frame


def text(length):
    return "".join(random.Random(length).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=length))


def test_frames_fit_kafkas_default_limit_even_when_nothing_compresses():
    rng, size = np.random.default_rng(0), 60_000
    keys = {name: rng.integers(0, 2**32, size) for name in ("stream", "task", "batch", "context")}
    shapes = [text(MAX_TENSOR_BYTES - n) if n < 60 else "1" for n in range(size)]
    records = Records.of(
        task_info=pl.DataFrame(
            {**keys, "op_name": "n", "op_type": "t", "task_type": "c", "input_shapes": shapes}
        ),
        task=pl.DataFrame(
            {**keys, "start_ns": rng.integers(0, 2**61, size), "end_ns": rng.integers(0, 2**61, size)}
        ),
        pmu=pl.DataFrame(
            {**keys, "end_ns": 1, "metrics": "m", "values": pl.Series(rng.random((size, 30))).arr.to_list()}
        ),
    )
    labels = {f"{n}" * 100: text(MAX_LABEL_BYTES) for n in range(MAX_LABELS)}
    frames = list(Recording(SOURCE, Session(labels=labels), "test", [records]).frames())
    assert max(len(encode_frame(frame)) for frame in frames) < 1_000_000
    assert sum(frame.size for frame in frames) == 3 * size + 1


def twice_compressed():
    table = as_records([task(1)]).tables["task"]
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        stream, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write(table)
    batch = list(pa.ipc.MessageReader.open_stream(stream.getvalue()))[1].serialize()
    return with_header(a_frame(), ZSTD.compress(batch, asbytes=True), tables=[["task", batch.size]])


def with_bytes_replaced(old, new):
    header, body = unpack(encode_frame(Sender().frames(info(1, op_name="NAME"))[0]))
    tables = ZSTD.decompress(body, sum(json.loads(bytes(header))["tables"][0][1:]), asbytes=True)
    return pack(bytes(header), ZSTD.compress(tables.replace(old, new), asbytes=True))


BOMB = ZSTD.compress(bytes(64 * MAX_INFLATED_BYTES), asbytes=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: a_frame()[:8], "cut short"),
        (lambda: a_frame()[:-3], "checksum"),
        (lambda: a_frame().replace(b"node-1", b"node-2"), "checksum"),
        (lambda: a_frame()[:4] + b"\2" + a_frame()[5:], "format version 2"),
        (lambda: with_header(a_frame(), BOMB, tables=[["task", 64 * MAX_INFLATED_BYTES]]), "inflates to"),
        (lambda: with_header(a_frame(), BOMB), "malformed"),
        (twice_compressed, "compressed twice"),
        (lambda: with_bytes_replaced(b"NAME", b"\xff\xfe\xfd\xfc"), "UTF8"),
        (lambda: pack(b"[" * 100_000, b""), "malformed"),
        (lambda: pack(b"[]", b""), "malformed"),
        (lambda: with_header(a_frame(), device="0"), "`device` must be a whole number"),
        (lambda: with_header(a_frame(), host="h" * 300), "`host` must be a text"),
        (lambda: with_header(a_frame(), first=2**62), "`first` must be"),
        (lambda: with_header(a_frame(), topic="pmu"), "cannot hold"),
        (lambda: with_header(a_frame(), tables=[["gossip", 8]]), "malformed"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(make, cause):
    with pytest.raises(BadInputError, match=cause):
        decode_frame(make())


def changed(records, kind, column, row, value):
    tables = (
        records.shared if column in records.shared.get(kind, pa.table({})).column_names else records.tables
    )
    values = tables[kind][column].to_pylist()
    values[row] = value
    place = tables[kind].schema.get_field_index(column)
    tables[kind] = tables[kind].set_column(place, column, pa.array(values, tables[kind][column].type))
    return records


@pytest.mark.parametrize(
    ("kind", "column", "value", "cause"),
    [
        ("task", "end_ns", 2**63 - 1, "`end_ns` must be a whole number"),
        ("task", "start_ns", -5, "`start_ns` must be a whole number"),
        ("task", "start_ns", 1, "over 24 hours"),
        ("task", "stream", None, "`stream` is missing"),
        ("task_info", "op_name", "x" * 20_000, "`op_name` must be a text"),
        ("task_info", "shared", 99, "shared fields are missing"),
        ("pmu", "values", [1.0, 2.0], "one item for each"),
    ],
)
def test_an_invalid_record_is_counted_and_those_beside_it_are_kept(kind, column, value, cause):
    records = changed(
        as_records([info(1), info(2, "Bad"), task(1), task(2), pmu(1, 5), pmu(2, 5)]), kind, column, 1, value
    )
    rig = Rig()
    rig.feed([Frame(SOURCE, "tasks", records)])
    ((record, reason, count),) = (
        rig.rows("tally").filter(outcome="invalid").select("record", "reason", "count").rows()
    )
    assert (record, count) == (kind, 1)
    assert cause in reason
    assert rig.counts() == ({"Add": 1, "Bad": 1} if kind == "pmu" else {"Add": 1})


def test_day_long_tasks_give_exact_busy_time_in_few_rows():
    day, rig = 86_400 * 10**9, Rig()
    rig.feed(Sender().frames(*(task(n, 2 * n * day + 5, day) for n in range(100))))
    assert (rig.rows("busy")["busy_ns"].sum(), rig.rows("busy").height) == (100 * day, 300)
