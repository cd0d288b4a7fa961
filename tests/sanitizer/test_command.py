import signal
import socket
import subprocess

import orjson
import polars as pl
import pytest
from click.testing import CliRunner

from fleetprof.cli.sanitize import sanitize
from fleetprof.collector.destinations import ToStore
from fleetprof.collector.spool import Spool
from fleetprof.engine.merging import latest_sessions
from fleetprof.records.frame import decode_frame
from fleetprof.sanitizer.job import LIBRARY_IN_TOOLKIT
from fleetprof.sanitizer.store_courier import StoreCourier
from fleetprof.store.store import Store
from tests.making import T0, Sender
from tests.processes import environment, run_cli, wait_until
from tests.sanitizer.rig import loaded_library, sanitize_command, script

JOB = """
    assert os.environ["LD_PRELOAD"] == os.environ["EXPECTED_PRELOAD"]
    child = os.fork()
    c = Client("26.1")
    *_, buffer_mb, _, _, name_filter, _, _ = c.config()
    assert (buffer_mb, any(name_filter)) == (2, False)
    c.send(c.device(1 if child else 0), c.memory(MALLOC, 0x1000, 4096), c.memory(MALLOC, 0x8000, 512))
    c.send(c.memory(FREE, 0x1000))
    if not child:
        os._exit(0)
    c.send(c.memory(FREE, 0x1000), c.kernel(AIVEC), c.buffer(1, (100, 60), (3 * 2**20, 2**20)))
    assert c.launch_reply() == (3001, 1, 0)
    os.wait()
    print("the job's own output")
    sys.exit(3)
"""


def run(*args, **env):
    done = subprocess.run(
        sanitize_command(*args), capture_output=True, text=True, env=environment(**env), timeout=120
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def counted(store, outcome):
    return Store(str(store)).scan("tally").filter(outcome=outcome).select(pl.sum("count")).collect().item()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A job of two processes, run into a store with the library found in the toolkit."""
    folder = tmp_path_factory.mktemp("job")
    library, theirs = folder / LIBRARY_IN_TOOLKIT, str(loaded_library("libm"))
    library.parent.mkdir(parents=True)
    library.symlink_to(loaded_library("libc"))
    options = ["--store", folder / "store", "--workload", "job", "--kernels", "--buffer-mb", 2]
    variables = {
        "LD_PRELOAD": theirs,
        "EXPECTED_PRELOAD": f"{library}:{theirs}",
        "FLEETPROF_PROTOCOL": "26.1",
    }
    return folder / "store", run(*options, "--", *script(JOB), ASCEND_HOME_PATH=str(folder), **variables)


def test_a_job_keeps_its_output_and_status_and_its_sessions_are_stored(stored):
    store, done = stored
    assert (done.returncode, done.stdout) == (3, "the job's own output\n"), done.stderr
    assert "Read 8 records of 2 sessions." in done.stderr
    sessions = latest_sessions(Store(str(store)).scan("session")).collect().sort("device")
    assert sessions.select("device", "workload", "chip", "state").rows() == [
        (device, "job", "Ascend910B3", "ended") for device in (0, 1)
    ]


def test_the_views_show_the_jobs_memory_and_what_its_buffer_dropped(stored):
    def view(name, *columns):
        rows = orjson.loads(
            run_cli("report", "--store", stored[0], "--view", name, "--format", "json").stdout
        )
        return sorted(tuple(row[column] for column in columns) for row in rows)

    assert view("memory", "device", "live_bytes", "peak_bytes", "illegal_frees", "needed_buffer_mib") == [
        (0, 512, 4608, 0, None),
        (1, 512, 4608, 1, 4),
    ]
    assert [row for row in view("completeness", "outcome", "device", "count") if row[0] != "used"] == [
        ("lost", 1, 40)
    ]


def test_a_jobs_records_reach_kafka(cluster):
    library = str(loaded_library("libc"))
    options = ["--protocol", "26.1", "--library", library, "--kernels", "--buffer-mb", 2]
    done = run(
        *cluster.options, *options, *script(JOB), EXPECTED_PRELOAD=library, LD_PRELOAD="", **cluster.env
    )
    assert (done.returncode, "error" in done.stderr) == (3, False), done.stderr
    assert sum(len(decode_frame(message.value).records) for message in cluster.read_topic("memory")) == 8
    assert sorted(
        decode_frame(message.value).totals["memory"] for message in cluster.read_topic("tasks")
    ) == [3, 5]


def test_a_job_is_answered_and_signalled_while_kafka_is_away(tmp_path):
    job = """
        import signal
        c = Client("26.0")
        assert any(c.config()[15]), "kernels are filtered out by default"
        c.send(c.device(0), c.memory(MALLOC, 1, 8) * 100_000, c.export(b"a", 1, 8))
        assert c.ipc_reply() == (3000, 0, 0)
        print("ready", flush=True)
        signal.pause()
    """
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        kafka = ["--brokers", f"127.0.0.1:{unheard.getsockname()[1]}", "--spool", tmp_path, "--patience", 0]
        command = sanitize_command(
            *kafka, "--protocol", "26.0", "--library", loaded_library("libc"), *script(job)
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, env=environment(), **pipes) as process:
            ready = process.stdout.readline()
            process.terminate()
            said = process.communicate(timeout=60)[1]
    assert (ready, process.returncode) == ("ready\n", 128 + signal.SIGTERM), said
    assert "not all is in Kafka" in said
    frames = [decode_frame(message.value) for message in Spool(tmp_path).oldest(2**30).values()]
    assert sum({(frame.topic, frame.first): len(frame.records) for frame in frames}.values()) == 100_000
    assert any(frame.totals for frame in frames)


def test_what_finds_no_room_while_the_store_is_away_is_stored_as_lost(tmp_path, caplog):
    (blocker := tmp_path / "blocked").touch()
    courier, sender = StoreCourier(ToStore(str(blocker / "store")), max_queued_bytes=20_000), Sender()
    events = [{"kind": "memory_event", "time_ns": T0, "op": "load", "address": 1}] * 100
    for frame in [*(frame for _ in range(10) for frame in sender.frames(*events)), *sender.end()]:
        courier.put(frame)
    wait_until(lambda: "records wait in memory" in caplog.text, "the outage to be logged")
    blocker.unlink()
    assert courier.close(60)
    assert 0 < counted(blocker / "store", "lost") == courier.dropped_records < 1000


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    return lambda *args: CliRunner().invoke(sanitize, ["--store", str(tmp_path / "store"), *map(str, args)])


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "Missing option '--protocol'"),
        (["--protocol", "25.0"], "is not one of"),
        (["--protocol", "26.1"], "give --library, or set ASCEND_HOME_PATH"),
        (["--protocol", "26.1", "--library", "absent.so"], "there is no library at"),
        (["--protocol", "26.1", "--buffer-mb", 5], "--buffer-mb needs --kernels"),
        (["--protocol", "26.1", "--kernels", "--buffer-mb", 8193], "1<=x<=8192"),
    ],
)
def test_a_wrong_call_runs_nothing(call, tmp_path, args, cause):
    result = call(*args, "--", "touch", tmp_path / "ran")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [("./absent", 127, "absent: cannot be run"), ("true", 0, "true: it never connected")],
)
def test_a_command_that_gives_no_records_is_explained(call, command, status, cause):
    result = call("--protocol", "26.1", "--library", loaded_library("libc"), command)
    assert result.exit_code == status
    assert cause in result.stderr
