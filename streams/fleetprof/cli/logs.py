"""Log lines on standard error, limited so that repeated trouble cannot flood them."""

import logging
import sys
import time
from contextlib import suppress

from fleetprof.wording import printable

_LINES_A_PERIOD = 5
_PERIOD_SECONDS = 60


class RateLimit(logging.Filter):
    """Lets a few lines from each place in the code through each minute, and tells how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._periods: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        began, lines = self._periods.get(place, (now, 0))
        message = printable(record.getMessage())
        if now - began >= _PERIOD_SECONDS:
            if lines > _LINES_A_PERIOD:
                message += f" [{lines - _LINES_A_PERIOD} similar lines were left out]"
            began, lines = now, 0
        self._periods[place] = began, lines + 1
        record.msg, record.args = message, None
        return lines < _LINES_A_PERIOD


class _Stderr(logging.Handler):
    """Looks standard error up for each line, since a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        # The log may lie on the very disk that has filled up.
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def start_logging() -> None:
    handler = _Stderr()
    handler.addFilter(RateLimit())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.getLogger("fleetprof").setLevel(logging.INFO)
    # They log every attempt to reconnect; we report each outage ourselves.
    for library in ("kafka", "aiokafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for library in ("faust", "mode"):
        logging.getLogger(library).setLevel(logging.ERROR)
