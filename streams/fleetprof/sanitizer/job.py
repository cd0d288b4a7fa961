"""Starts the command with the library preloaded, and stands in for it towards whoever started us."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

LIBRARY_IN_TOOLKIT = "tools/mssanitizer/lib64/libmssanitizer_injection.so"

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def find_library(given: Path | None) -> Path:
    """Raises ValueError, since the loader would only warn and run the job without it."""
    home = os.environ.get("ASCEND_HOME_PATH")
    if not given and not home:
        raise ValueError("give --library, or set ASCEND_HOME_PATH as CANN's set_env.sh does")
    library = (given or Path(home or "", LIBRARY_IN_TOOLKIT)).absolute()
    if not library.is_file():
        raise ValueError(f"there is no library at {library}: give its path with --library")
    if {" ", ":"} & set(str(library)):
        raise ValueError(f"LD_PRELOAD cannot hold {library}, as it splits paths at spaces and colons")
    return library


def start(command: Sequence[str], library: Path, socket_name: str) -> subprocess.Popen[bytes]:
    preload = ":".join(filter(None, [str(library), os.environ.get("LD_PRELOAD")]))
    environment = os.environ | {"LD_PRELOAD": preload, "MSOP_SOCKET_PATH": socket_name}
    # Launchers such as mpirun hand a job descriptors. Our own are closed on exec.
    return subprocess.Popen(command, env=environment, close_fds=False)


def exit_status(job: subprocess.Popen[bytes]) -> int:
    """As a shell gives it."""
    code = job.wait()
    return code if code >= 0 else 128 - code


def _has_keyboard() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def passing_signals(job: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        # The terminal has sent it to the job too, and a second Ctrl-C often cuts a clean exit short.
        if number not in _FROM_KEYBOARD or not _has_keyboard():
            job.send_signal(number)

    earlier = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
