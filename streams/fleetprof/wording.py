"""Small helpers for messages."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Names come from captures and messages, and must not forge a line or drive the terminal."""
    return _CONTROL.sub("?", text)
