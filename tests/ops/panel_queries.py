"""Asks a Prometheus what Grafana would, and judges the answers."""

import math
import re
import time

_MACROS = {"__rate_interval": "20s", "__range": "1h"}
# Rates over a few seconds are rough, so a share may be well above 1.
_BOUNDS = {"percentunit": (0, 3), "s": (0, 900), "bytes": (2**20, 2**37), "Bps": (-(2**34), 2**34)}
_BOUNDS |= {"dateTimeAsIso": (1000 * (time.time() - 3600), 1000 * (time.time() + 3600))}
_ZERO_WHEN_HEALTHY = re.compile(r"1 - up|commit_failures|lag_messages|memory_faults|deriv|memory_leak")


def _filled(text, values):
    return re.sub(r"\$(\w+)", lambda found: (values | _MACROS)[found[1]], text)


def variable_choices(stack, board):
    """Every way of setting its variables, with those that offer it on All."""
    choices = [{}]
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            choices = [
                chosen | {variable["name"]: value}
                for chosen in choices
                for offered in [stack.ask(f"label/{label}/values", **{"match[]": _filled(series, chosen)})]
                for value in ([variable["allValue"]] if offered and variable["includeAll"] else offered)
            ]
    return choices


def _complaint(stack, choices, target, defaults):
    """None if some choice gives data, and none gives nonsense."""
    found = [series for chosen in choices for series in stack.query(_filled(target["expr"], chosen))]
    values = [float(series["value"][1]) for series in found]
    low, high = _BOUNDS.get(defaults.get("unit"), (0, 10**7))
    shown = str([target.get("legendFormat"), defaults.get("links")])
    needed = set(re.findall(r"(?:\{\{|__field\.labels\.|__data\.fields\.)(\w+)", shown))
    if not values:
        return "no data"
    if wrong := [value for value in values if not math.isfinite(value) or not low <= value <= high]:
        return f"values such as {wrong[0]}"
    if not any(values) and not _ZERO_WHEN_HEALTHY.search(target["expr"]):
        return "only zeros"
    if missing := {label for series in found for label in needed - series["metric"].keys()}:
        return f"its legend or links need {missing}"
    return None


def queries(board):
    """Each with its name and its panel's field settings."""
    found = [("annotations", each, {}) for each in board["annotations"]["list"]]
    for panel in board["panels"]:
        defaults = panel["fieldConfig"]["defaults"]
        assert panel["description"] and defaults["unit"] and panel["targets"]
        found += [(f"{panel['title']} {target['refId']}", target, defaults) for target in panel["targets"]]
    return found


def complaints(stack, board, unproven):
    choices = variable_choices(stack, board)
    judged = {name: _complaint(stack, choices, *query) for name, *query in queries(board) if name in unproven}
    return {name: complaint for name, complaint in judged.items() if complaint}
