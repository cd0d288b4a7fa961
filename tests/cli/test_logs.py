import logging

from fleetprof.cli import logs


def test_repeated_lines_are_held_back_and_then_owned_up_to(monkeypatch):
    limit, now = logs.RateLimit(), 0
    monkeypatch.setattr(logs.time, "monotonic", lambda: now)

    def line(number=1):
        return logging.LogRecord("x", logging.WARNING, "file", number, "bad %s", ("a\nb",), None)

    assert sum(limit.filter(line()) for _ in range(1000)) == 5
    assert limit.filter(line(number=2))
    now, later = 61, line()
    assert limit.filter(later)
    assert later.getMessage() == "bad a?b [995 similar lines were left out]"
