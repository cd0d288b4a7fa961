"""Measures how fast a stand-in job gets rid of its packets: python -m tests.sanitizer.throughput"""

import subprocess
import tempfile

from tests.sanitizer.rig import loaded_library, sanitize_command, script

JOB = """
    import time
    c = Client("26.1")
    c.socket.settimeout(None)
    c.config()
    c.send(c.device(0))

    def measure(what, writes, repeats, units, after=lambda: None):
        began = time.perf_counter()
        for _ in range(repeats):
            for write in writes:
                c.socket.sendall(write)
            after()
        print(f"{repeats * units / (time.perf_counter() - began):12,.0f} a second: {what}", flush=True)
        time.sleep(2)

    events = [c.memory(op, 4096 * n, 4096 * (op != FREE)) for op in (MALLOC, STORE, FREE) for n in range(4)]
    measure("memory packets, one a write", events, 50_000, 12)
    measure("memory packets, 1,200 a write", [b"".join(events) * 100], 1000, 1200)
    measure("packets of launches: a summary and 12 memory packets", [c.kernel(MIX), *events], 30_000, 13)
    measure("answered launches of 3 buffers", [c.kernel(MIX), *[c.buffer(3)] * 3], 3000, 1, c.launch_reply)
    measure("MiB of record buffers", [c.buffer(1, (1, 1), (2**26, 2**26))], 16, 64, c.launch_reply)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        options = ["--store", store, "--protocol", "26.1", "--library", loaded_library("libc")]
        subprocess.run(sanitize_command(*options, *script(JOB)), check=True)
