from collections import Counter, defaultdict
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.records.kinds import KEY_COLUMNS, NO_ID, TABLE_KINDS
from fleetprof.records.rules import record_faults, split_faulty
from fleetprof.simulate.fleet import Fleet, FleetSpec

START_NS = 1_800_000_000 * 10**9
KEY = ["rank", *KEY_COLUMNS]
SIGNATURE = ["op_type", "task_type", "input_shapes", "input_dtypes", "input_formats"]
DURATION = pl.col("end_ns") - pl.col("start_ns")

every_model = pytest.mark.parametrize("model", ["train", "decode"])
every_mode = pytest.mark.parametrize("mode", ["eager", "graph"])


def frames_of(spec, *stretches, start_ns=START_NS):
    fleet = Fleet(spec, start_ns)
    return [frame for seconds in stretches for frame in fleet.advance(seconds)]


def rows_of(frames):
    """One table a kind, with each rank's records in the order sent."""
    parts = defaultdict(list)
    for frame in frames:
        for kind in frame.records.tables:
            parts[kind].append(frame.records.rows(kind).with_columns(rank=frame.session.rank))
    return {kind: pl.concat(part).sort("rank", maintain_order=True) for kind, part in parts.items()}


def executions(rows):
    joined = rows["task"].join(rows["task_info"], on=KEY, validate="m:1", maintain_order="left")
    assert joined.height == rows["task"].height
    return joined.with_columns(duration=DURATION)


@every_model
@every_mode
def test_frames_are_valid_numbered_and_fit_kafka(model, mode):
    fleet = Fleet(FleetSpec(devices=2, model=model, mode=mode, pmu=True, memory=True), START_NS)
    messages = [encode_frame(frame) for frame in (*fleet.advance(0.3), *fleet.advance(1), *fleet.end())]
    assert max(map(len, messages)) < 10**6
    frames, sent = [decode_frame(message) for message in messages], Counter()
    for frame in frames:
        assert frame.first == sent[frame.source, frame.topic]
        sent[frame.source, frame.topic] += frame.size
    for last in frames[-2:]:
        assert last.totals == {topic: sent[last.source, topic] for topic in ("tasks", "pmu", "memory")}
    rows = rows_of(frames)
    assert set(rows) == set(TABLE_KINDS) - {"buffer_report", "summary"}
    for kind, table in rows.items():
        assert split_faulty(table, record_faults(TABLE_KINDS[kind], table.columns))[1].is_empty()
    assert fleet.tasks == executions(rows).height


@every_model
def test_no_record_comes_after_a_watermark_that_passed_it(model):
    promised = defaultdict(int)
    times = {"task": "start_ns", "communication": "start_ns", "pmu": "end_ns"}
    for frame in frames_of(FleetSpec(devices=3, model=model, pmu=True), *[0.0007] * 100, 1):
        for kind in times.keys() & frame.records.tables:
            assert frame.records.rows(kind)[times[kind]].min() >= promised[frame.source, frame.topic]
        promised[frame.source, frame.topic] = max(promised[frame.source, frame.topic], frame.watermark_ns)
    assert min(promised.values()) > START_NS + 10**9


@every_mode
def test_records_do_not_depend_on_how_time_is_sliced(mode):
    spec = FleetSpec(devices=2, model="decode", mode=mode, pmu=True, memory=True)
    whole, sliced = rows_of(frames_of(spec, 0.5)), rows_of(frames_of(spec, *[0.00001] * 50, 0.0995, 0.4))
    for kind in whole:
        assert_frame_equal(whole[kind], sliced[kind], check_exact=True)


def test_a_stretch_too_long_for_one_flush_ends_where_it_should():
    fleet = Fleet(FleetSpec(devices=1, model="decode", mode="graph"), START_NS, for_wire=False)
    frames = list(fleet.advance(20))
    assert len(frames) > 1
    assert START_NS + 19.99e9 < rows_of(frames)["task"]["end_ns"].max() <= START_NS + 20 * 10**9


def test_a_run_is_named_by_its_spec_and_start():
    spec = FleetSpec(devices=1)
    first, again = frames_of(spec, 0.1), frames_of(spec, 0.1)
    assert list(map(encode_frame, first)) == list(map(encode_frame, again))
    others = frames_of(replace(spec, seed=1), 0.1), frames_of(spec, 0.1, start_ns=START_NS + 1)
    assert len({frames[0].source.session for frames in (first, *others)}) == 3


def test_sessions_name_their_place_in_the_fleet():
    ends = list(
        Fleet(FleetSpec(devices=3, devices_per_host=2, host_prefix="a", workload="w"), START_NS).end()
    )
    places = [(end.source.host, end.source.device, end.session.rank) for end in ends]
    assert places == [("a-000", 0, 0), ("a-000", 1, 1), ("a-001", 0, 2)]
    session = ends[0].session
    assert (session.workload, session.chip, session.labels) == ("w", "Ascend910B", {"simulated": "true"})


@pytest.mark.parametrize(
    ("model", "asked", "rate"), [("train", None, 5_000), ("decode", None, 30_000), ("train", 100, 100)]
)
def test_rate(model, asked, rate):
    fleet = Fleet(FleetSpec(model=model, rate=asked), START_NS)
    list(fleet.advance(30_000 / rate))
    assert fleet.tasks == pytest.approx(8 * 30_000, rel=0.02)


@every_model
@pytest.mark.parametrize("signatures", [None, 20, 333, 20_000])
def test_signatures(model, signatures):
    spec = FleetSpec(devices=1, model=model, signatures=signatures, rate=40_000, memory=True)
    infos = rows_of(frames_of(spec, 1))["task_info"]
    assert infos.n_unique(SIGNATURE) in (range(100, 201) if signatures is None else [signatures])
    assert set(infos["task_type"]) == {"AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "AI_CPU"}
    assert (infos["context"].eq(0) == infos["task_type"].eq("MIX_AIC")).all()


@pytest.mark.parametrize("marked", [True, False])
def test_eager_task_ids_wrap_into_the_next_batch(marked):
    rows = rows_of(frames_of(FleetSpec(devices=1, model="decode", mark_single_use=marked), 3))
    tasks, infos = rows["task"], rows["task_info"]
    assert tasks["task"].max() == 65535
    assert set((tasks["batch"] * 65536 + tasks["task"]).diff().drop_nulls()) == {1}
    assert_frame_equal(infos.select(KEY), tasks.select(KEY))
    assert set(infos.select("reusable", "model_id").iter_rows()) == {(not marked, NO_ID)}


def test_graphs_are_described_once_and_replayed():
    frames = frames_of(FleetSpec(devices=1, model="decode", mode="graph"), 0.5, 0.5)
    assert "task_info" not in frames[-1].records.tables
    replays = executions(rows_of(frames))
    assert replays.group_by(KEY).len()["len"].min() > 5
    assert replays["reusable"].all()
    assert set(replays["model_id"]) == set(range(8))


@every_model
def test_tasks_take_turns_and_collectives_overlap_them_and_wait_for_peers(model):
    rows = rows_of(frames_of(FleetSpec(model=model), 1))
    tasks, collectives = rows["task"], rows["communication"]
    assert tasks.select((pl.col("start_ns") >= pl.col("end_ns").shift().over("rank")).all()).item()
    launches = collectives.filter(rank=0).select("end_ns", launched="start_ns")
    latest = launches.join_asof(tasks.filter(rank=0), left_on="end_ns", right_on="start_ns")
    assert (latest["start_ns"] > latest["launched"]).mean() > 0.9
    each = collectives.group_by("op_name").agg(
        ends=pl.col("end_ns").n_unique(), work=DURATION.min(), mean=DURATION.mean()
    )
    assert set(each["ends"]) == {1}
    assert each["work"].sum() < each["mean"].sum() / 2


def test_pmu_agrees_with_durations_and_skips_the_ai_cpu():
    rows = rows_of(frames_of(FleetSpec(devices=1, pmu=True), 1))
    tasks, names = executions(rows), rows["pmu"]["metrics"][0].split(",")
    pmu = rows["pmu"].select(*KEY, "end_ns", **{n: pl.col("values").list.get(i) for i, n in enumerate(names)})
    measured = tasks.join(pmu, on=[*KEY, "end_ns"], validate="1:1")
    assert measured.height == pmu.height == (tasks["task_type"] != "AI_CPU").sum() < tasks.height
    cube, vector = measured["aicore_time(us)"], measured["aiv_time(us)"]
    assert ((cube > 0) == (measured["task_type"] != "AI_VECTOR_CORE")).all()
    assert ((vector > 0) == (measured["task_type"] != "AI_CORE")).all()
    assert (cube.zip_with(cube > 0, vector) * 1000 / measured["duration"]).is_between(0.9, 1).all()
    assert ((measured["aic_mac_time(us)"] - cube * measured["aic_mac_ratio"]).abs() <= cube / 1000).all()


def test_pmu_columns_are_those_of_a_real_capture(captures):
    table = next((captures / "torch-qwen3-training").rglob("kernel_details.csv"))
    header = table.read_text().splitlines()[0]
    metrics = rows_of(frames_of(FleetSpec(devices=1, pmu=True), 0.1))["pmu"]["metrics"][0]
    assert header.endswith(f",Context ID,{metrics}")


@every_model
def test_memory_blocks_are_reused_never_overlap_and_add_up_to_the_samples(model):
    rows = rows_of(frames_of(FleetSpec(devices=1, model=model, memory=True), 2))
    events, samples = rows["memory_event"], rows["memory_sample"]
    assert events["time_ns"].is_sorted()
    live, held = {}, []
    for op, address, size in events.select("op", "address", "size").iter_rows():
        if op == "free":
            assert live.pop(address) == size
        else:
            assert all(address + size <= other or other + length <= address for other, length in live.items())
            live[address] = size
        held.append(sum(live.values()))
    assert events["address"].n_unique() * 5 < events.height
    sampled = samples.join_asof(events.with_columns(held=pl.Series(held)), on="time_ns")
    assert sampled.height == pytest.approx(20, abs=1)
    assert (sampled["allocated_bytes"] == sampled["held"]).all()
    assert (sampled["allocated_bytes"] <= sampled["reserved_bytes"]).all()


def test_noise_is_of_the_size_that_real_captures_show():
    runs = [executions(rows_of(frames_of(FleetSpec(devices=4, seed=seed), 10))) for seed in range(4)]
    duration = pl.col("duration")
    each = pl.concat(
        run.group_by(SIGNATURE).agg(
            median=duration.median(),
            spread=duration.std() / duration.mean(),
            slow=(duration > 1.2 * duration.median()).mean(),
            worst=duration.max() / duration.median(),
            share=duration.sum() / run["duration"].sum(),
        )
        for run in runs
    )
    shifts = each.group_by(SIGNATURE).agg(
        pl.mean("share"), shift=pl.col("median").std() / pl.col("median").mean()
    )
    assert 0.018 < shifts["shift"].median() < 0.04
    assert 0.005 < shifts.filter(pl.col("share") > 0.01)["shift"].median() < 0.015
    assert 0.03 < each["spread"].median() < 0.07
    assert each["worst"].max() > 4
    assert 0.03 < (each["slow"] > 0.15).mean() < 0.15


@pytest.mark.parametrize("wrong", [{"devices": 0}, {"rate": 0}, {"signatures": 19}, {"mode": "lazy"}])
def test_a_wrong_spec_names_its_field(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
        FleetSpec(**wrong)
