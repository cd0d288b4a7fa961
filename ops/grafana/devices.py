"""The dashboards about the fleet's work: Fleet, Workload, Device and Memory."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from ops.grafana.links import DEVICE_PAGE, OP_PAGE, TO_DEVICE, TO_WORKLOAD, WORKLOAD_PAGE
from ops.grafana.panels import board, graph, number, open_findings, rows, variable

ANY_WORKLOAD = 'workload=~"$workload"'
_ONE_WORKLOAD = 'workload="$workload"'
_ONE_DEVICE = 'host="$host", device="$device"'
# `other` holds different ops for a device and for its workload.
_NAMED = ', op_type!="other"'
_DEVICES = "fleetprof_device_tasks_total"
_BY_DEVICE, _DEVICE_LEGEND = "host, device", "{{host}}/{{device}}"
_BUSY = (
    "Share of wall-clock time with any stream at work. Sampling lowers it, and a replayed backlog raises it."
)


def rate(name: str, selector: str, by: str) -> str:
    return f"sum by ({by}) (rate(fleetprof_{name}_total{{{selector}}}[$__rate_interval]))"


def _quotient(top: str, bottom: str, selector: str, by: str) -> str:
    """What did not run has no value, rather than 0 or NaN."""
    return f"{rate(top, selector, by)} / ({rate(bottom, selector, by)} > 0)"


def _communication_share(selector: str, by: str) -> str:
    talk, work = (rate(f"device_{part}_seconds", selector, by) for part in ("communication", "task"))
    return f"{talk} / ({talk} + {work} > 0)"


def fleet() -> Dashboard:
    mine = ANY_WORKLOAD
    devices = f"workload:fleetprof_devices:count{{{mine}}}"
    busy = f"avg by (workload) ({rate('device_busy_seconds', mine, f'workload, {_BY_DEVICE}')})"
    lost = f"fleetprof_finding_lost_devices{{{mine}}}"
    ops = f"workload_op:fleetprof_op_seconds:rate5m{{{mine}}}"
    panels = [
        number("Devices", "Those heard from in the last 15 minutes.", "short", f"sum({devices})"),
        number("Workloads", "Those heard from in the last 15 minutes.", "short", f"count({devices})"),
        number("Tasks", "Executions that reach the store.", "ops", rate("device_tasks", mine, "")),
        number(
            "Devices' worth lost",
            "The time that open findings cost: 2 is the work of two devices.",
            "short",
            f"sum(max by (finding) ({lost})) or 0 * max(fleetprof_findings)",
        ),
        open_findings(mine),
        graph("Busy", _BUSY, "percentunit", {"{{workload}}": busy}, TO_WORKLOAD),
        graph(
            "Communication",
            "Its share of task and communication time. It rises when ranks wait for each other.",
            "percentunit",
            {"{{workload}}": _communication_share(mine, "workload")},
            TO_WORKLOAD,
        ),
        graph("Devices by workload", "Those that report.", "short", {"{{workload}}": devices}, TO_WORKLOAD),
        graph(
            "Costliest ops",
            "How many devices' time each takes.",
            "short",
            {"{{workload}} {{op_type}}": f"topk(10, {ops})"},
            [OP_PAGE],
        ),
    ]
    choices = [variable("workload", _DEVICES, several=True)]
    return board("fleet", "Fleet", "Every workload, and what is wrong with it.", choices, mine, panels)


def workload() -> Dashboard:
    mine, by_op = _ONE_WORKLOAD, "workload, op_type"
    seconds, calls = (f"workload_op:fleetprof_op_{part}:rate5m{{{mine}}}" for part in ("seconds", "calls"))
    costliest = f"and on (op_type) topk(10, {seconds})"
    task_time = rate("device_task_seconds", mine, _BY_DEVICE)

    def pipe(metric: str) -> str:
        selector = f'{mine}, metric="{metric}"'
        return f"{_quotient('workload_pmu_sum', 'workload_pmu_weight', selector, by_op)} {costliest}"

    panels = [
        open_findings(mine),
        graph(
            "Share of op time",
            "The ten costliest op types, as msprof's ratio.",
            "percentunit",
            {"{{op_type}}": f"topk(10, {seconds}) / on () group_left () (sum({seconds}) > 0)"},
            [OP_PAGE],
        ),
        graph(
            "Time a call",
            "The mean over all shapes, so it moves with their mix. Click for each shape's own.",
            "s",
            {"{{op_type}}": f"{seconds} / ({calls} > 0) {costliest}"},
            [OP_PAGE],
        ),
        graph(
            "Task time against the median device",
            "The ten devices with the most. Among ranks that do the same work, one above the rest is slow.",
            "percentunit",
            {_DEVICE_LEGEND: f"topk(10, {task_time}) / on () group_left () (quantile(0.5, {task_time}) > 0)"},
            TO_DEVICE,
        ),
        graph(
            "Least communication",
            "Its share on the ten devices that wait least. The others are waiting for these.",
            "percentunit",
            {_DEVICE_LEGEND: f"bottomk(10, {_communication_share(mine, _BY_DEVICE)})"},
            TO_DEVICE,
        ),
        graph(
            "Arithmetic pipes",
            "Share of cycles in which they work. Needs PMU.",
            "percentunit",
            {"{{op_type}} cube": pipe("aic_mac_ratio"), "{{op_type}} vector": pipe("aiv_vec_ratio")},
            [OP_PAGE],
        ),
        graph(
            "Loading from memory",
            "Share of cycles in which MTE2 works. Near 100%, an op is bound by memory. Needs PMU.",
            "percentunit",
            {"{{op_type}} cube": pipe("aic_mte2_ratio"), "{{op_type}} vector": pipe("aiv_mte2_ratio")},
            [OP_PAGE],
        ),
    ]
    choices = [variable("workload", _DEVICES)]
    return board("workload", "Workload", "One job's ops and devices.", choices, mine, panels, WORKLOAD_PAGE)


def device() -> Dashboard:
    mine, by_op = _ONE_DEVICE, "workload, op_type"
    op_time = rate("device_op_seconds", mine, by_op)
    costliest = f"topk(10, {rate('device_op_seconds', mine + _NAMED, by_op)})"
    its_workloads = f"and on (workload) {_DEVICES}{{{mine}}}"
    peers = f"({_quotient('workload_op_seconds', 'workload_op_calls', '', by_op)} {its_workloads})"
    own = _quotient("device_op_seconds", "device_op_calls", mine, by_op)
    panels = [
        rows(
            "Sessions",
            "What has run here in the last 15 minutes.",
            "none",
            f"fleetprof_device_info{{{mine}}}",
            ["workload", "chip", "rank", "cann_version", "namespace", "pod_name"],
            links=TO_WORKLOAD,
        ).height(4),
        open_findings(mine).height(5),
        graph(
            "Time",
            _BUSY,
            "percentunit",
            {
                part: rate(f"device_{part}_seconds", mine, _BY_DEVICE)
                for part in ("busy", "task", "communication")
            },
            [DEVICE_PAGE],
        ),
        graph(
            "Costliest ops",
            "Share of wall-clock time. On a large fleet only the first few have series: click for all.",
            "percentunit",
            {"{{op_type}}": f"topk(10, {op_time})"},
            [OP_PAGE],
        ),
        graph(
            "Time a call against the workload",
            "100% is the mean of all the workload's devices.",
            "percentunit",
            {"{{op_type}}": f"{own} / ({peers} > 0) and {costliest}"},
            [OP_PAGE],
        ),
        graph(
            "Memory in use",
            "Components overlap, so do not add them.",
            "bytes",
            {"{{component}}": f"max by ({_BY_DEVICE}, component) ({_memory('allocated', mine)})"},
            [DEVICE_PAGE],
        ),
    ]
    choices = [variable("host", _DEVICES), variable("device", f'{_DEVICES}{{host="$host"}}')]
    return board("device", "Device", "One device against its peers.", choices, mine, panels, DEVICE_PAGE)


def _memory(measure: str, selector: str) -> str:
    return f"fleetprof_device_memory_{measure}_bytes{{{selector}}}"


def memory() -> Dashboard:
    mine = ANY_WORKLOAD
    used, peak, reserved, capacity = (
        f"max by ({_BY_DEVICE}) ({_memory(measure, mine)})"
        for measure in ("allocated", "peak", "reserved", "capacity")
    )
    leaks = f'{mine}, kind="memory_leak"'
    views = [
        ("In use", "The ten devices with the most.", "bytes", used),
        (
            "Full",
            "Reserved bytes over the device's, where both are known.",
            "percentunit",
            f"{reserved} / {capacity}",
        ),
        (
            "Growth",
            "The trend of bytes in use over 30 minutes. A leak stays above zero; a cache levels off.",
            "Bps",
            f"max by ({_BY_DEVICE}) (deriv({_memory('allocated', mine)}[30m]))",
        ),
        ("Peak", "The most in use during each device's latest session.", "bytes", peak),
        (
            "Reserved and unused",
            "Share of an allocator's reserve that it has not handed out: cache and fragmentation.",
            "percentunit",
            f"max by ({_BY_DEVICE}) (1 - {_memory('allocated', mine)} / ({_memory('reserved', mine)} > 0))",
        ),
    ]
    panels = [
        open_findings(leaks).title("Leaks").height(5),
        *(graph(*about, {_DEVICE_LEGEND: f"topk(10, {expr})"}, TO_DEVICE) for *about, expr in views),
        graph(
            "Ledger faults",
            "Illegal frees, double frees and stray accesses, over all workloads. Needs memory events.",
            "ops",
            {"{{fault}}": rate("memory_faults", "", "fault")},
        ),
    ]
    choices = [variable("workload", "fleetprof_device_memory_allocated_bytes", several=True)]
    return board("memory", "Memory", "The fullest devices, and those that leak.", choices, leaks, panels)
