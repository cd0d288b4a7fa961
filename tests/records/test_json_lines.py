import json
import random
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from fleetprof.records.frame import encode_frame, unpack
from fleetprof.records.json_lines import JsonLines, encode_lines
from fleetprof.records.json_schema import schema_files
from fleetprof.records.session import Session
from fleetprof.worker import outbox
from tests.making import EVERY_KIND, SOURCE, Rig, Sender, as_lines, as_records, info, task

SCHEMAS = Path(__file__).parents[2] / "schemas"


def validator(name):
    return Draft202012Validator(json.loads((SCHEMAS / f"{name}.schema.json").read_text()))


def parse(text):
    parser = JsonLines()
    parser.feed(text)
    return parser.stretches(), parser.take_faults()


def test_the_committed_schemas_are_those_that_the_records_generate():
    assert {path.name: path.read_bytes() for path in SCHEMAS.iterdir()} == schema_files(), (
        "run `make schemas`"
    )


def test_every_message_follows_its_schema():
    for line in encode_lines(
        SOURCE, as_records(EVERY_KIND), Session(labels={"a": "b"}), ends=True
    ).splitlines():
        validator(json.loads(line)["kind"]).validate(json.loads(line))
    rig, sender = Rig(), Sender(pmu=True)
    frames = [*sender.frames(*EVERY_KIND), *sender.end()]
    for frame in frames:
        validator("frame_header").validate(json.loads(bytes(unpack(encode_frame(frame))[0])))
    rig.feed(frames)
    rows = [
        json.loads(line)
        for m in outbox.messages(outbox.fill(rig.lane.drain(), []))
        for line in m.value.splitlines()
    ]
    assert {row["kind"] for row in rows} >= {"op", "communication", "busy", "tally", "session"}
    for row in rows:
        validator("result").validate(row)


def test_records_survive_a_round_trip():
    session = Session("w", "Ascend910B", 3, {"a": "b"}, True)
    (stretch,), faults = parse(encode_lines(SOURCE, as_records(EVERY_KIND), session, ends=True))
    assert (stretch.source, stretch.session, stretch.ends, faults) == (SOURCE, session, True, [])
    for kind in stretch.records.tables:
        assert (
            stretch.records.rows(kind).drop("order").equals(as_records(EVERY_KIND).rows(kind).drop("order"))
        )


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (task(1) | {"stream": "1"}, "`stream` must be a whole number"),
        (task(1) | {"stream": True}, "`stream` must be a whole number"),
        (task(1) | {"task": -1}, "`task` must be a whole number"),
        (task(1) | {"task": 2**32}, "`task` must be a whole number"),
        (task(1) | {"start_ns": 1.8e18}, "`start_ns` must be a whole number"),
        (task(1) | {"end_ns": 2**63}, "`end_ns` must be a whole number"),
        (task(1) | {"end_ns": 2**62}, "`end_ns` must be a whole number"),
        (task(1) | {"end_ns": None}, "`end_ns` is missing"),
        (task(1) | {"device": 70_000}, "`device` must be a whole number"),
        (task(1) | {"host": 5}, "`host` must be a text"),
        (info(1) | {"op_name": "x" * 20_000}, "`op_name` must be a text"),
        (info(1) | {"reusable": "no"}, "`reusable` must be true or false"),
        ({"kind": "session", "labels": {"a": 1}}, "`labels` must be an object"),
        ({"kind": "memory_event", "time_ns": 1, "op": "poke", "address": 1}, "`op` must be one of"),
    ],
)
def test_what_the_schema_forbids_is_refused_with_its_line_and_cause(record, cause):
    line = as_lines([record])
    assert not validator(record["kind"]).is_valid(json.loads(line)) or isinstance(
        record.get("start_ns"), float
    )
    (stretch,), ((number, reason),) = parse(as_lines([task(7)]) + line + as_lines([task(8)]))
    assert (number, stretch.session) == (1, None)
    assert cause in reason
    assert stretch.records.rows("task")["task"].to_list() == [7, 8]


GOOD = as_lines([task(1)]).rstrip()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (GOOD[:-9], "not JSON"),
        (GOOD + GOOD, "not JSON"),
        (b"[" * 200_000, "not JSON"),
        (GOOD[:-1] + b',"more":' + b"[" * 100_000 + b"}", "not JSON"),
        (GOOD.replace(b"node-1", b"\xff\xfe"), "not JSON"),
        (GOOD[:-1] + b',"more":"' + b"x" * 2**20 + b'"}', "longer than"),
        (b"[1]", "must be a JSON object"),
        (b"7", "must be a JSON object"),
        (b"{}", "`kind` must be one of"),
        (GOOD.replace(b'"task",', b'"gossip",'), "`kind` must be one of"),
        (as_lines([task(1) | {"start_ns": 0, "end_ns": 0}]).rstrip(), "starts and ends at time 0"),
        (as_lines([task(1) | {"start_ns": 5}]).rstrip(), "over 24 hours"),
    ],
    ids=range(12),
)
def test_a_bad_line_spoils_no_other(line, cause):
    (stretch,), ((number, reason),) = parse(b"\n".join([GOOD, b"", line, GOOD, b""]))
    assert (number, len(stretch.records)) == (2, 2)
    assert cause in reason


def test_unknown_fields_are_ignored_whatever_they_hold():
    (stretch,), faults = parse(
        as_lines([task(1, extra={"a": [1, "b"]}), task(2, size="another kind's field")])
    )
    assert (len(stretch.records), faults) == (2, [])


def test_lines_keep_their_numbers_across_blocks_and_pieces():
    parser, many = JsonLines(), as_lines([task(1)]) * 20_000
    parser.feed(many)
    parser.feed(many + b"oops\n" + many)
    assert [number for number, _ in parser.take_faults()] == [40_000]
    assert len(parser.stretches()[0].records) == 60_000


@pytest.mark.parametrize(
    ("spelling", "number"),
    [
        (b'"task":4294967295', 2**32 - 1),
        (b'"task": 12 ', 12),
        (b'"task" :  12', 12),
        (b'"task":12.0', 12),
        (b'"task":12e1', 120),
        (b'"task":0', 0),
        (b'"more":{"task":99},"task":12', 12),
        (b'"more\\"task":99,"task":12', 12),
        (b'"subtask":99,"task":12', 12),
        (b'"task":99,"task":12', 12),
        (b'"task":012', None),
        (b'"task":12x', None),
        (b'"task":4294967296', None),
        (b'"task":' + b"9" * 30, None),
    ],
)
def test_numbers_that_are_read_apart_from_their_lines_mean_what_json_says(spelling, number):
    (stretch,), faults = parse(GOOD + b"\n" + GOOD.replace(b'"task":1', spelling) + b"\n")
    assert stretch.records.rows("task")["task"].to_list() == ([1] if number is None else [1, number])
    assert len(faults) == (number is None)


@pytest.mark.parametrize("seed", range(5))
def test_mixed_sources_fall_into_the_stretches_that_reading_line_by_line_gives(seed):
    dice, records = random.Random(seed), []
    for number in range(600):
        key = dice.choice([0, 7, 70_000, 2**32 - 1])
        timed = task(key) | {"start_ns": 10**18 + number, "end_ns": 10**18 + 2 * number}
        kinds = [timed, timed | {"more": {"task": 5}}, info(key) | {"op_name": f"op{number % 3}"}]
        record = {"kind": "session_end"} if dice.random() < 0.02 else dice.choice(kinds)
        items = list(
            (record | {"host": dice.choice("ab"), "device": dice.randrange(2), "session": "s"}).items()
        )
        records.append(dict(dice.sample(items, len(items)) if dice.random() < 0.3 else items))

    def essence(order, record):
        return order, *(record.get(name) for name in ("task", "start_ns", "end_ns", "op_name"))

    expected, going_on = [], {}
    for order, record in enumerate(records):
        device = record["host"], record["device"]
        if device not in going_on:
            expected.append(going_on.setdefault(device, {"device": device, "ends": False, "rows": []}))
        if record["kind"] == "session_end":
            going_on.pop(device)["ends"] = True
        else:
            going_on[device]["rows"].append(essence(order, record))

    parser, cut = JsonLines(), dice.randrange(600)
    for piece in (records[:cut], records[cut:]):
        parser.feed("".join(json.dumps(record) + "\n" for record in piece).encode())
    found = [
        {
            "device": (each.source.host, each.source.device),
            "ends": each.ends,
            "rows": sorted(
                essence(row["order"], row)
                for kind in each.records.tables
                for row in each.records.rows(kind).to_dicts()
            ),
        }
        for each in parser.stretches()
    ]
    assert (found, parser.take_faults()) == (expected, [])
