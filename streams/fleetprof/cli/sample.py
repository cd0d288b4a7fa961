import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fleetprof.cli.feedback import Problems
from fleetprof.cli.options import option
from fleetprof.cli.pacing import stop_on_signal
from fleetprof.sampling import rules
from fleetprof.sampling.files import DEFAULT_STORAGE_LIMIT

if TYPE_CHECKING:
    from fleetprof.sampling.passes import Pass

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _by(rule: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def check(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            if parameter.multiple:
                return [rule(each) for each in value]
            return None if value is None else rule(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return check


def _planned_passes(names: str) -> list["Pass"]:
    from fleetprof.sampling.passes import passes_for

    return passes_for(names.split(","))


def _event_pass(events: str) -> "Pass":
    from fleetprof.sampling.passes import pass_with_events

    return pass_with_events(rules.parse_events(events))


def _workload(name: str) -> str:
    from fleetprof.records.kinds import SESSION
    from fleetprof.records.rules import checked_values

    return str(checked_values(SESSION.fields, {"workload": name})["workload"])


@click.command(short_help="Ask a running torch_npu job for PMU windows on a duty cycle.")
@option("--config-dir", type=_FOLDER, required=True, help="The job's PROF_CONFIG_PATH.")
@option("--output", type=_FOLDER, required=True, help="Where the job writes windows, for `collect --watch`.")
@option("--workload", callback=_by(_workload), help="The job that the windows belong to.")
@option("--job-id", callback=_by(rules.job_id), help="Labels the windows.  [default: a new UUID]")
@option("--interval", default="10m", metavar="TIME", callback=_by(rules.interval_ms), help="Between windows.")
@option("--period", metavar="TIME", callback=_by(rules.period_seconds), help="Stop after this long.")
@option("--count", type=click.IntRange(1), help="Stop after this many turns, answered or not.")
@option("--now", is_flag=True, help="Take the first window at once, and not in this host's slot.")
@option(
    "--metrics",
    metavar="NAME,...",
    callback=_by(_planned_passes),
    help="Metrics or groups, such as bottleneck,l2_hit_rate,main_mem_read_bw,MemoryL0. Windows rotate "
    "through the groups that hold them.  [default: all but MemoryAccess]",
)
@option(
    "--events",
    multiple=True,
    metavar="HEX,...",
    callback=_by(_event_pass),
    help="Rotate through the group that counts these events. Once for each pass.",
)
@option("--steps", type=click.IntRange(1, 10_000), default=1, help="Steps that a window records.")
@option("--warmup", type=click.IntRange(0, 500), default=1, help="Steps before those.")
@option(
    "--device",
    "devices",
    type=int,
    multiple=True,
    callback=_by(rules.device_id),
    help="Only this device. May be repeated.  [default: all]",
)
@option("--first-rank", type=click.IntRange(0, 2**31), default=0, help="The rank on this host's device 0.")
@option("--host", help="The name whose hash places the slots.  [default: this host's]")
@option("--timeout", default="5m", metavar="TIME", callback=_by(rules.interval_ms), help="For one window.")
@option(
    "--storage-limit",
    default=DEFAULT_STORAGE_LIMIT,
    callback=_by(rules.storage_limit_bytes),
    help="No window is asked for while --output holds this much.",
)
def sample(
    config_dir: Path,
    output: Path,
    workload: str | None,
    job_id: str | None,
    interval: int,
    period: int | None,
    count: int | None,
    now: bool,
    metrics: list["Pass"] | None,
    events: list["Pass"],
    steps: int,
    warmup: int,
    devices: list[int],
    first_rank: int,
    host: str | None,
    timeout: int,
    storage_limit: int,
) -> None:
    """Ask a running torch_npu job for PMU windows on a duty cycle.

    Each window counts the next metric group. Run this as the job's user, where both folders have the paths
    that the job sees. A TIME is such as 500ms, 30s, 10m, 2h or 7d.

    \b
      PROF_CONFIG_PATH=/prof/config torchrun train.py
      fleetprof sample --config-dir /prof/config --output /prof/windows --workload qwen3-train
      fleetprof collect /prof/windows --watch --delete --brokers kafka:9092
    """
    from fleetprof.collector.identity import this_host
    from fleetprof.sampling.dynamic_profile import DynamicProfile, WindowSettings
    from fleetprof.sampling.passes import ROTATED_GROUPS, passes_for
    from fleetprof.sampling.sampler import DutyCycle, Sampler

    passes = [*(metrics or []), *events] or passes_for(ROTATED_GROUPS)
    job = DynamicProfile(config_dir, output, this_host(), WindowSettings(steps, warmup, first_rank, workload))
    cycle = DutyCycle(host or this_host(), interval, timeout, storage_limit, period, count, now)
    problems = Problems()
    with stop_on_signal() as stop:
        Sampler(job, cycle, problems, stop).run(passes, job_id or str(uuid.uuid4()), devices)
    # A service that is told to stop has not failed, whatever it reported over the weeks.
    if not stop.is_set():
        problems.exit()
