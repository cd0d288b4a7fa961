import os
import random
import select
import socket
import struct
import subprocess
import tracemalloc

import pytest

from fleetprof.sanitizer.protocols import PROTOCOLS
from tests.sanitizer import stand_in as library
from tests.sanitizer.rig import Rig, script
from tests.sanitizer.stand_in import AICPU, AICUBE, AIVEC, FREE, MALLOC, MIX, VERSIONS, Client

every_version = pytest.mark.parametrize("version", PROTOCOLS)
REPORT = ("attempted_records", "stored_records", "attempted_bytes", "stored_bytes", "architecture")


def has_reply(client):
    return bool(select.select([client.socket], [], [], 0)[0])


def malloc(address, size, origin="RT", purpose="DEFAULT"):
    return ("malloc", address, size, origin, purpose)


@every_version
@pytest.mark.parametrize("kernels", [False, True])
def test_the_config_has_the_versions_layout(version, kernels):
    config = PROTOCOLS[version].config(kernels, 8192)
    assert len(config) == VERSIONS[version].config_bytes
    values = struct.unpack(VERSIONS[version].config, config)
    switches = [value for value in values if type(value) is bool]
    block, buffer_mb, demangle, plugin, name_filter, dump, *guard = values[len(switches) :]
    assert [number for number, on in enumerate(switches) if on] == [0, 1, 5]
    assert (block, buffer_mb, demangle, any(plugin), any(dump)) == (-1, 8192, 0, False, False)
    assert any(name_filter) != kernels
    assert guard == ([] if version == "26.0" else [32])


def test_the_librarys_own_test_vector():
    rig = Rig()
    rig.send(
        rig.connect(3), bytes.fromhex("e8030000 00000000 04000000"), struct.pack("<5Q", 0, 0x12, 12, 0, 0)
    )
    assert rig.finish().events() == [malloc(0x12, 12, "EXTRA")]
    source, session = rig.frames[0].source, rig.frames[0].session
    assert (source.host, source.device, session.chip, session.workload) == ("node-1", 3, "Ascend910B3", "job")
    assert (rig.lost(), rig.said()) == (0, "")


def test_every_op_origin_and_purpose_has_its_name():
    rig = Rig()
    client = rig.connect()
    rig.send(client, *(client.memory((0, 1, 3, 4)[n % 4], 2**64 - 1 - n, n, n % 8, n) for n in range(10)))
    ops, addresses, sizes, origins, purposes = zip(*rig.finish().events(), strict=True)
    assert ops[:4] == ("malloc", "free", "load", "store")
    assert (addresses[0], sizes) == (2**64 - 1, tuple(range(10)))
    assert " ".join(origins[:8]) == "BYPASS HAL RT ACL EXTRA MANUAL MSTX_HEAP MSTX_REGION"
    assert " ".join(purposes) == (
        "DEFAULT INPUT TILING DOUBLE_PTR HCCL_MC2_CONTEXT SECTION IPC_MEMORY OVERFLOW_ADDR PARA_BASE UNKNOWN"
    )


@every_version
@pytest.mark.parametrize("piece", [1, 7, 53, 4099, 150_000])
def test_packets_may_be_split_anywhere(version, piece):
    rig = Rig(version)
    client = rig.connect(None)
    others = {1003: 296} if version == "26.0" else {1003: 24, 1004: 296}
    others |= {1006: 12, 1007: 48} if version == "ordered" else {}
    start = [
        client.device(0),
        client.memory(MALLOC, 1, 10),
        client.blob(3, b""),
        client.blob(2, b"\x7fELF" * 9),
    ]
    start += [client.packet(number, b"\xe8" * size) for number, size in others.items()]
    start += [client.memory(MALLOC, 2, 20), client.memory(MALLOC, 3, 30), client.kernel(AIVEC)]
    buffer = client.buffer(1, (9, 7), (900, 700))
    rig.send(client, *start, buffer[:100], piece=piece)
    rig.send(client, buffer[100:-1000])
    rig.send(client, buffer[-1000:], client.memory(FREE, 1), piece=piece)
    assert client.launch_reply() == (3001, 1, 0)
    freed = ("free", 1, 0, "RT", "DEFAULT")
    assert rig.finish().events() == [malloc(1, 10), malloc(2, 20), malloc(3, 30), freed]
    assert rig.rows("buffer_report", *REPORT) == [(9, 7, 900, 700, "dav-c220-vec")]
    assert (rig.lost(), rig.said(), rig.run.totals.passed_over.total()) == (0, "", len(others))


def test_long_runs_keep_their_order_across_flushes():
    rig = Rig()
    client, addresses = rig.connect(), random.Random(1).sample(range(2**40), 60_000)
    rig.send(client, *(client.memory(MALLOC, address, 8) for address in addresses))
    assert rig.frames, "a full session is flushed without waiting for the clock"
    assert rig.finish().rows("memory_event", "address") == [(address,) for address in addresses]
    assert rig.lost() == 0


@every_version
def test_a_launch_is_answered_after_its_last_buffer_only(version):
    rig = Rig(version)
    client = rig.connect()
    for summary in (client.kernel(MIX), b"", client.kernel(AICUBE)):
        rig.send(client, summary, client.buffer(3, (5, 5), (80, 80)), client.buffer(3))
        assert not has_reply(client)
        assert rig.send(client, client.buffer(3, (2**33, 1), (2**40, 16))).launch_reply() == (3001, 3, 0)
    fills = [(5, 5, 80, 80), (0, 0, 0, 0), (2**33, 1, 2**40, 16)]
    expected = [(*fill, name) for name in ("dav-c220", "dav-c220", "dav-c220-cube") for fill in fills]
    assert rig.finish().rows("buffer_report", *REPORT) == expected


@pytest.mark.parametrize(
    ("version", "device_type", "kernel_type", "name"),
    [
        ("26.1", 7, AIVEC, "dav-m200-vec"),
        ("26.1", 7, AICUBE, "N/A"),
        ("ordered", 8, MIX, "dav-m200"),
        ("ordered", 7, MIX, "N/A"),
        ("26.1", 11, AICUBE, "dav-c310-cube"),
        ("26.1", 2, AICPU, "N/A"),
        ("26.1", 0, MIX, "N/A"),
        ("26.1", 0xFFFFFFFF, MIX, "N/A"),
    ],
)
def test_architecture_names(version, device_type, kernel_type, name):
    rig = Rig(version)
    client = rig.connect(device_type=device_type)
    rig.send(client, client.kernel(kernel_type), client.buffer(1))
    assert rig.finish().rows("buffer_report", "architecture") == [(name,)]


@every_version
def test_mappings_take_the_exporters_size_and_are_freed_once(version):
    rig = Rig(version)
    owner, other = rig.connect(0), rig.connect(1)

    def ask(client, packet, op, status=0, size=0):
        assert rig.send(client, packet).ipc_reply() == (3000, op, status, size)[: 3 + (version == "ordered")]

    ask(owner, owner.export(b"a", 0x100, 4096), 0)
    ask(owner, owner.export(b"a", 0x100, 1), 0, 1000)
    ask(other, other.map(b"a", 0x900), 2, size=4096)
    ask(other, other.map(b"a", 0x900), 2, 1000)
    ask(other, other.unmap(0x900), 3)
    ask(other, other.unmap(0x900), 3, 1000)
    ask(other, other.memory(MALLOC, 1, 1) + other.map(b"a", 0xA00), 2, size=4096)
    ask(owner, owner.destroy(b"a"), 1)
    ask(owner, owner.destroy(b"a"), 1, 1000)
    ask(other, other.unmap(0xA00), 3)
    assert not rig.problems
    ask(other, other.map(b"a", 0xB00), 2, 1000)
    shared = ("BYPASS", "IPC_MEMORY")
    assert rig.finish().events(device=1) == [
        malloc(0x900, 4096, *shared),
        ("free", 0x900, 0, *shared),
        malloc(1, 1),
        malloc(0xA00, 4096, *shared),
        ("free", 0xA00, 0, *shared),
    ]
    assert (rig.events(device=0), rig.lost()) == ([], 1)
    assert "device 1: it maps memory that no process of this command has exported" in rig.said()


def test_passed_descriptors_are_closed():
    rig = Rig("ordered")
    client, (reading, writing) = rig.connect(), os.pipe()
    client.send(client.blob(2, b"\x7fELF inline"))
    socket.send_fds(client.socket, [client.blob(2, b"", length=5000)], [writing])
    os.close(writing)
    rig.send(client, client.memory(MALLOC, 1, 10))
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)
    assert (rig.finish().events(), rig.said()) == ([malloc(1, 10)], "")


def test_a_large_blob_is_not_held():
    rig = Rig()
    client, part = rig.connect(), bytes(2**16)
    tracemalloc.start()
    rig.send(client, client.blob(2, b"", length=1000 * len(part)))
    for _ in range(1000):
        rig.send(client, part)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    rig.send(client, client.memory(MALLOC, 1, 10))
    assert peak < 2**21
    assert rig.finish().events() == [malloc(1, 10)]


def test_another_user_is_refused():
    rig = Rig(uid=os.geteuid() + 1)
    client = Client("26.1", rig.listener.name)
    client.send(client.device(0), client.memory(MALLOC, 1, 10))
    rig.step()
    with pytest.raises(ConnectionResetError):
        client.config()
    client.close()
    assert not rig.finish().frames
    assert f"user {os.geteuid()} was refused" in rig.said()


def test_one_session_for_each_process_and_device():
    rig = Rig()
    for device, address in [(0, 1), (1, 2), (0, 3)]:
        client = rig.connect(device)
        rig.send(client, client.memory(MALLOC, address, 1)).close()
        rig.step()
        rig.listener.flush()
    other = f"c = Client('26.1', {rig.listener.name!r}); c.send(c.device(0), c.memory(MALLOC, 4, 1))"
    subprocess.run(script(other), check=True)
    rig.step()
    rig.listener.flush()
    assert sum(frame.ends for frame in rig.frames) == 1, "only the process that is gone has ended"
    addresses = {}
    for frame in rig.finish().frames:
        if len(frame.records):
            addresses.setdefault(frame.source, []).extend(frame.records.rows("memory_event")["address"])
    assert [(source.device, found) for source, found in addresses.items()] == [
        (0, [1, 3]),
        (1, [2]),
        (0, [4]),
    ]
    assert (sum(frame.ends for frame in rig.frames), rig.said()) == (3, "")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda c: c.packet(77, bytes(8)), "unknown packet type 77 at byte 72"),
        (lambda c: c.blob(3, b"", length=2**60), "a log line of 1,152,921,504,606,846,976 bytes"),
        (lambda c: c.blob(1001, bytes(100)), "a record buffer of 100 bytes"),
        (lambda c: c.buffer(0), "a launch of 0 record buffers"),
        (lambda c: c.buffer(1, (1, 2), (8, 8)), "with the counts (1, 2, 8, 8)"),
        (lambda c: c.packet(1002, b"\x09" + bytes(87)), "unknown IPC op 9"),
        (lambda c: c.device(-1), "a device summary of"),
    ],
)
def test_a_stream_that_does_not_fit_is_given_up_and_the_rest_goes_on(bad, cause):
    rig = Rig()
    broken, sound = rig.connect(0), rig.connect(1)
    rig.send(broken, broken.memory(MALLOC, 1, 10), bad(broken))
    assert broken.socket.recv(1) == b"", "it waits for no reply"
    rig.send(broken, *[broken.memory(MALLOC, 2, 20)] * 10_000)
    rig.send(sound, sound.memory(MALLOC, 3, 30))
    assert (rig.finish().events(0), rig.events(1), rig.lost()) == ([malloc(1, 10)], [malloc(3, 30)], 1)
    (problem,) = rig.problems
    assert problem.place == f"process {os.getpid()}, device 0"
    assert cause in problem.cause
    assert "--protocol 26.1 is not the library's version" in problem.cause


@pytest.mark.parametrize(("named", "real"), [(a, b) for a in PROTOCOLS for b in VERSIONS if a != b])
def test_a_wrong_version_is_named_as_the_cause_and_stalls_nothing(named, real):
    rig = Rig(named, silence_seconds=0)
    client = rig.connect(version=real)
    permission = client.packet(1003, bytes(296 if real == "26.0" else 24))
    rig.send(client, client.kernel(MIX), client.buffer(1, (1, 1), (8, 8)), permission, client.memory(FREE, 1))
    rig.listener.flush()
    assert has_reply(client)
    assert f"--protocol {named} is not the library's version" in rig.finish().said()


def test_a_client_that_dies_inside_a_packet_loses_only_that():
    rig = Rig()
    client = rig.connect()
    client.send(
        client.memory(MALLOC, 1, 10), client.export(b"a", 1, 10), client.buffer(1, (9, 9), (99, 99))[:-1]
    )
    client.close()
    assert (rig.finish().events(), rig.rows("buffer_report", *REPORT), rig.lost()) == ([malloc(1, 10)], [], 1)
    assert "ends inside a packet" in rig.said()


def test_records_that_cannot_be_published_are_counted():
    rig = Rig()
    client = rig.connect(None)
    unreadable = [client.memory(5, 1), client.memory(MALLOC, 1, origin=8), client.memory(MALLOC, 1, 2**63)]
    rig.send(client, client.memory(MALLOC, 9, 9), client.device(0), *unreadable, client.memory(MALLOC, 1, 10))
    rig.send(client, client.memory(library.STRIDED_COPY, 1, 10), client.packet(1005, bytes(32)))
    assert (rig.finish().events(), rig.lost(), rig.run.totals.lost) == ([malloc(1, 10)], 4, 4)
    assert rig.run.totals.passed_over == {"strided copy": 1}
    for cause in ("1 record came before it named a device", "unknown op or origin", "guard zone"):
        assert cause in rig.said()


def test_a_process_that_outlives_the_command_is_reported():
    rig = Rig()
    client = rig.connect()
    client.send(client.memory(MALLOC, 1, 10))
    rig.listener.serve(lambda: True, linger_seconds=0)
    rig.listener.close()
    client.close()
    assert (rig.events(), rig.lost()) == ([malloc(1, 10)], 1)
    assert "it outlives the command" in rig.said()
