"""Gathers facts from the files and folder names around a task table."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import orjson

from fleetprof.errors import BadInputError
from fleetprof.records.kinds import SESSION
from fleetprof.records.rules import checked_values
from fleetprof.sampling.tags import TAGS_FILE, TAGS_KEY
from fleetprof.sources.context import Context
from fleetprof.sources.database import Database
from fleetprof.sources.facts import Facts
from fleetprof.sources.folders import (
    DEVICE_FOLDER,
    UNIFIED_DB,
    capture_of,
    exports_in,
    framework_capture_of,
    spelled_out,
)

MAX_METADATA_BYTES = 2**20

# By info.json's platform_version, in the unified db's words.
CHIPS = {
    "0": "Ascend310",
    "1": "Ascend910A",
    "4": "Ascend310P",
    "5": "Ascend910B",
    **dict.fromkeys(("7", "8", "11"), "Ascend310B"),
    **dict.fromkeys(("15", "16"), "Ascend950"),
}
_FRAMEWORK_FOLDER = re.compile(r"(?P<host>.+)_\d+_\d{14,17}_ascend_(pt|ms)")


def facts_around(path: Path, context: Context, own: Facts | None = None) -> Facts:
    """The facts of the capture that holds this file. `own` are those that the file itself states."""
    folder = spelled_out(path).parent
    # Older releases export each device into device_N/summary.
    device = DEVICE_FOLDER.fullmatch(folder.parent.name) if folder.name == "summary" else None
    capture = folder.parents[1] if device else capture_of(folder)
    roots = [folder] if capture is None else [capture, *_partners(capture)]

    found = [Facts(devices=frozenset([int(device[1])]))] if device else []
    found += [facts for root in roots for facts in _from_json_files(root, context)]
    if own is not None:
        found.append(own)
    elif capture is not None:
        found += [facts for root in roots for facts in _from_dbs(root)]
    found += [Facts(named["host"]) for root in roots if (named := _FRAMEWORK_FOLDER.fullmatch(root.name))]
    return reduce(Facts.filled_from, found, Facts())


def _partners(capture: Path) -> list[Path]:
    """A framework's capture and the msprof captures inside it describe the same process."""
    outer = framework_capture_of(capture)
    return [outer] if outer else [inner for inner in capture.glob("PROF_*") if framework_capture_of(inner)]


def _from_json_files(root: Path, context: Context) -> Iterator[Facts]:
    def read(paths: list[Path], parse: Callable[[Any], Facts]) -> Iterator[Facts]:
        for path in sorted(paths):
            try:
                with path.open("rb") as file:
                    yield parse(orjson.loads(file.read(MAX_METADATA_BYTES)))
            except (OSError, ValueError, TypeError, AttributeError, KeyError) as error:
                context.note(path, f"its facts are left out, since it cannot be read: {error!s:.100}")

    def files(*patterns: str) -> list[Path]:
        paths = (path for pattern in patterns for path in root.glob(pattern))
        return [path for path in paths if path.is_file() and path.suffix not in (".done", ".complete")]

    infos = list(read(files("device_*/info.json*", "host/info.json", "info.json*"), _from_msprof_info))
    yield Facts(devices=frozenset().union(*(info.devices for info in infos)))
    # Where several ranks' files share a folder, nothing says which one is this table's.
    if len(framework_infos := files("profiler_info*.json")) == 1:
        yield from read(framework_infos, _from_framework_info)
    yield from infos
    yield from read(files("device_*/sample.json")[:1], _from_sample)
    # Older releases of torch_npu keep their metadata among the framework's raw files.
    tagged = files(TAGS_FILE, f"FRAMEWORK/{TAGS_FILE}")
    yield from read(tagged, facts_in_tags)


def facts_in_tags(metadata: Any) -> Facts:
    """What a job or a sampler said about a window, among the profiler's other metadata."""
    tags = checked_values(SESSION.fields, metadata.get(TAGS_KEY) or {})
    return Facts(rank=tags.get("rank"), labels=tags.get("labels", {}), workload=tags.get("workload"))


def _labels(**values: Any) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value not in (None, "")}


def _rank(value: Any) -> int | None:
    return int(value) if str(value).isdecimal() else None


def _level(value: Any) -> str | None:
    """Level1, level1 and l1 are the same."""
    found = re.fullmatch(r"l(?:evel)?(\d)", str(value).lower())
    return f"level{found[1]}" if found else None


def _from_msprof_info(info: Any) -> Facts:
    # Other programs write files of this name too.
    if not isinstance(info, dict) or "DeviceInfo" not in info:
        return Facts()
    rates = {
        int(device["id"]): float(device.get("aic_frequency") or 0) * int(device.get("ai_core_num") or 0)
        for device in info["DeviceInfo"]
    }
    return Facts(
        host=info.get("hostname") or None,
        devices=frozenset(rates),
        rank=_rank(info.get("rank_id")),
        chip=CHIPS.get(str(info.get("platform_version"))),
        labels=_labels(driver_version=info.get("drvVersion"), cann_version=info.get("cannVersion")),
        cube_cycles_per_us={device: rate for device, rate in rates.items() if rate > 0},
    )


def level_in_sample(sample: Any) -> str | None:
    return _level(sample.get("prof_level") or sample.get("profLevel"))


def _from_sample(sample: Any) -> Facts:
    return Facts(labels=_labels(profiler_level=level_in_sample(sample)))


def _from_framework_info(info: Any) -> Facts:
    settings = (info.get("config") or {}).get("experimental_config") or {}
    labels = _labels(
        cann_version=info.get("cann_version"),
        torch_npu_version=info.get("torch_npu_version"),
        mindspore_version=info.get("ms_version"),
        profiler_level=_level(settings.get("_profiler_level")),
    )
    return Facts(rank=_rank(info.get("rank_id")), labels=labels)


def _from_dbs(root: Path) -> Iterator[Facts]:
    for path in exports_in(root):
        if UNIFIED_DB.fullmatch(path.name):
            # The db is only a witness here. Its faults are reported when it is read for its tasks.
            with suppress(BadInputError, OSError), Database(path) as db:
                yield facts_in_db(db)


def facts_in_db(db: Database) -> Facts:
    def only(table: str, column: str, dtype: type[int] | type[str]) -> Any:
        values = db.read(table, {column: dtype})[column].drop_nulls().unique()
        return values[0] if len(values) == 1 else None

    facts = Facts(
        host=only("HOST_INFO", "hostName", str) or None,
        rank=_rank(only("RANK_DEVICE_MAP", "rankId", int)),
        chip=only("NPU_INFO", "name", str),
    )
    device = only("NPU_INFO", "id", int)
    return facts if device is None else replace(facts, devices=frozenset([device]))
