"""Which labels name a release, and which differ between two sets of sessions."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import orjson

_RELEASE_KEY = re.compile(
    r"version|release|commit|revision|image|build|driver|firmware|cann|torch|vllm|profiler_level"
    r"|(^|[_.-])(git|sha|tag|ver|rev)($|[_.-])",
    re.IGNORECASE,
)
_MOST_CHANGES = 12


def names_a_release(key: str) -> bool:
    return bool(_RELEASE_KEY.search(key))


@lru_cache(maxsize=2**15)
def release_of(labels: str | None) -> int:
    """A number for the software that a session's labels describe."""
    release = sorted(pair for pair in orjson.loads(labels or "{}").items() if names_a_release(pair[0]))
    return int.from_bytes(hashlib.blake2b(orjson.dumps(release), digest_size=5).digest())


def changed_labels(before: Iterable[str], after: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Labels with a value that most sessions share on one side, and that is not the usual one on the other.

    That leaves out those that differ from session to session anyway. Those that name a release come first.
    """
    old, new = ([orjson.loads(labels) for labels in side] for side in (before, after))
    if not old or not new:
        return {}
    changes = {}
    for key in sorted(
        {key for labels in old + new for key in labels}, key=lambda k: (not names_a_release(k), k)
    ):
        (was, were), (now, are) = (
            Counter(each.get(key) for each in side).most_common(1)[0] for side in (old, new)
        )
        if was != now and 2 * were > len(old) and 2 * are > len(new):
            changes[key] = {"before": was, "after": now}
    return dict(list(changes.items())[:_MOST_CHANGES])
