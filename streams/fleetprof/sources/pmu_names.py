"""PMU metrics under the names, and in the order, of msprof's op_summary."""

import re
import unicodedata

CUBE_UTILIZATION = "cube_utilization(%)"

_METRIC = re.compile(
    r"(ai[cv]|aicore|total|cube|vec|vector|mac|scalar|mte\d|fixpipe|icache|memory|ub|l\d[abc]?|main_mem"
    r"|read|write|r\d|gm)_[\w()/%]{1,80}"
)
# The few parts of a name that msprof does not write in lower case.
_CAPITALS = re.compile(r"gb(?=/s)|(?<=\()kb|(gm|l0c|ub)(?=_to_)|(?<=_to_)(gm|l1|ub)")
_UNITS = {r"_time$": "(us)", r"_bw(_|$)": "(GB/s)", r"_datas$": "(KB)"}


def _pipes(*pipes: str) -> list[str]:
    return [f"{pipe}_{part}" for pipe in pipes for part in ("time", "ratio")]


def _bandwidths(*memories: str, of: str = "") -> list[str]:
    return [f"{memory}_{way}_bw{of}" for memory in memories for way in ("read", "write")]


# What op_summary shows for each kind of core, over all metric groups.
_SHOWN = {
    "aic": [
        *("total_time", "total_cycles"),
        *_pipes("mac", "scalar", "mte1", "mte2", "fixpipe"),
        *("icache_miss_rate", "mac_fp16_ratio", "mac_int8_ratio", "cube_fops"),
        *_bandwidths("l1", "main_mem", "l2", "l0a", "l0b"),
        *_bandwidths("l0c", of="_cube"),
        *_bandwidths("ub", of="_scalar"),
    ],
    "aiv": [
        *("total_time", "total_cycles"),
        *_pipes("vec", "scalar", "mte2", "mte3"),
        "icache_miss_rate",
        *(f"vec_{kind}_ratio" for kind in ("fp32", "fp16", "int32", "misc")),
        "vector_fops",
        *_bandwidths("ub", "main_mem", "l2", "l0c"),
        *_bandwidths("ub", of="_vector"),
        *_bandwidths("ub", of="_scalar"),
        *(f"vec_{kind}_cflt_ratio" for kind in ("bankgroup", "bank", "resc")),
    ],
}
_KNOWN = {*_SHOWN["aic"], *_SHOWN["aiv"], *_bandwidths("ub", of="_mte")}


def metric_in_header(title: str) -> str | None:
    """msprof's spelling of a CSV column, if that column is a PMU metric."""
    name = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", title).lower()).replace("_(", "(")
    return _CAPITALS.sub(lambda part: part[0].upper(), name) if _METRIC.fullmatch(name) else None


def shown_metrics(db_names: list[str]) -> dict[str, str]:
    """The unified db's metrics that op_summary shows, in its order, each with its column's name."""
    places = {}
    for name in db_names:
        side, _, metric = name.partition("_")
        shown = _SHOWN.get(side)
        if shown is not None and metric in shown:
            places[name] = (side == "aiv", shown.index(metric))
        elif shown is None or metric not in _KNOWN:
            places[name] = (side == "aiv", len(_KNOWN))
    return {name: _column_name(name) for name in sorted(places, key=places.__getitem__)}


def _column_name(name: str) -> str:
    name = {"aic_total_time": "aicore_time", "total_time": "aicore_time"}.get(name, name)
    name = name.replace("aiv_total_time", "aiv_time")
    return name + next((unit for pattern, unit in _UNITS.items() if re.search(pattern, name)), "")
