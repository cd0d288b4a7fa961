"""How a window says which job it is from. The readers take the fields of a `session` record from here."""

from typing import Any

TAGS_KEY = "fleetprof"
# Where torch_npu keeps what a job gives to `add_metadata_json`.
TAGS_FILE = "profiler_metadata.json"


def tags(workload: str | None, labels: dict[str, Any], rank: int | None = None) -> dict[str, Any]:
    known = {name: str(value) for name, value in labels.items() if value not in (None, "")}
    return {TAGS_KEY: {"workload": workload, "rank": rank, "labels": known}}
