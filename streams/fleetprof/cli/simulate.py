import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems, progress, say
from fleetprof.cli.options import (
    choose_one,
    kafka_options,
    option,
    spool_options,
    store_option,
    task_rows_option,
    time_ns,
)
from fleetprof.cli.pacing import simulated_steps
from fleetprof.errors import FleetprofError
from fleetprof.simulate.spec import FAULT_SIZES, Fault, FleetSpec
from fleetprof.wording import plural

if TYPE_CHECKING:
    from fleetprof.records.frame import Frame

_DEFAULT_SECONDS, _LONGEST_SECONDS = 10, 10**8


def _seconds(text: str) -> float:
    if not (found := re.fullmatch(r"([\d.]+)([smhd]?)", text)):
        raise ValueError(f"give a length such as 90s, 20m or 2h, not {text!r}")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1)


def _fault(text: str) -> Fault:
    kind, _, rest = text.partition(":")
    readers: dict[str, Any] = {
        "at": _seconds,
        "for": _seconds,
        "size": float,
        "rank": int,
        "op": str,
        "version": str,
    }
    fields = {}
    for name, _, value in (part.partition("=") for part in rest.split(",") if part):
        if name not in readers:
            raise ValueError(f"a fault takes {', '.join(readers)}, not {name!r}")
        fields["seconds" if name == "for" else name] = readers[name](value)
    return Fault(kind, **fields)


@click.command(short_help="Make a synthetic fleet's records.")
@option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a .jsonl file a device to this folder.",
)
@store_option("Run the engine here and write to this store.")
@option(
    "--seconds",
    type=click.FloatRange(0, _LONGEST_SECONDS, min_open=True),
    help="How long.  [default: 10; with --live, until stopped]",
)
@option(
    "--live", is_flag=True, help="Keep to the wall clock. Otherwise go at full speed, and end at the present."
)
@option(
    "--start",
    callback=time_ns,
    metavar="TIME",
    help="Begin at this age or UTC time. It makes a run repeatable.",
)
@option("--devices", type=click.IntRange(1, 100_000), default=8, help="Eight to a host.")
@option("--model", type=click.Choice(["train", "decode"]), default="train", help="LLM training or decoding.")
@option(
    "--mode",
    type=click.Choice(["eager", "graph"]),
    default="eager",
    help="A task info a task, or graph replay.",
)
@option(
    "--rate",
    type=click.IntRange(1, 10**6),
    help="Tasks a second a device.  [default: 5000, or 30000 decoding]",
)
@option("--signatures", type=click.IntRange(20, 10**5), help="Distinct op signatures.  [default: about 125]")
@option("--pmu", is_flag=True, help="Add PMU records.")
@option("--memory", is_flag=True, help="Add memory records.")
@option(
    "--mark-single-use/--no-mark-single-use",
    default=True,
    help="Whether eager task infos say reusable: false.",
)
@option("--workload", help="The job's name.  [default: sim-train or sim-decode]")
@option("--host-prefix", default="sim", help="Hosts are PREFIX-000 and so on.")
@option("--seed", type=click.IntRange(0), default=0, help="Another seed is another run of the same job.")
@option(
    "--fault",
    "faults",
    multiple=True,
    type=_fault,
    metavar="KIND[:KEY=VALUE,...]",
    help=f"Inject {', '.join(FAULT_SIZES)}. Keys: at, for, size, rank, op, version. Can be repeated.",
)
@option(
    "--history",
    type=_seconds,
    metavar="LENGTH",
    help="With --store: first write this much of the past, such as 30m, straight as result rows.",
)
@task_rows_option
@kafka_options()
@spool_options
def simulate(
    out: Path | None,
    store: str | None,
    kafka: KafkaSettings | None,
    seconds: float | None,
    live: bool,
    start: int | None,
    history: float | None,
    task_rows: bool,
    spool: Path | None,
    spool_mb: int,
    patience: float,
    **spec: Any,
) -> None:
    """Make a synthetic fleet's records, as files, in a store or on Kafka.

    \b
      fleetprof simulate --out ./fleet --devices 2 --seconds 3
      fleetprof simulate --brokers kafka:9092 --model decode --mode graph --live
      fleetprof simulate --store ./store --history 30m --fault slowdown:at=20m,version=9.0
    """
    chosen = choose_one(out=out, store=store, brokers=kafka)
    if history and (chosen != "store" or history > _LONGEST_SECONDS):
        raise click.UsageError("--history needs --store, and a length of three years at most")
    spec["memory"] |= any(fault.kind == "leak" for fault in spec["faults"])
    try:
        job = FleetSpec(**spec)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    from fleetprof.simulate.fleet import Fleet

    seconds = seconds or (None if live else _DEFAULT_SECONDS)
    past_ns = int((history or 0) * 10**9)
    origin_ns = start or time.time_ns() - past_ns - (0 if live else int((seconds or 0) * 10**9))
    start_ns = origin_ns + past_ns
    fleet, problems = Fleet(job, start_ns, origin_ns=origin_ns), Problems()

    def flushes() -> Iterator[Iterable["Frame"]]:
        with progress("Simulating") as advance:
            for step in simulated_steps(seconds, live):
                yield fleet.advance(step)
                advance(fleet.now_ns - start_ns, (seconds or 0) * 10**9)
        yield fleet.end()

    if kafka and chosen == "brokers":
        from fleetprof.cli.publishing import publishing

        with publishing(kafka, spool, spool_mb, patience, problems) as publisher:
            for frames in flushes():
                publisher.send(frames)
    elif store and chosen == "store":
        if history:
            _write_history(job, origin_ns, start_ns, store)
        _to_store(flushes(), store, task_rows)
    elif out:
        _to_files(flushes(), out)
    say(f"Simulated {fleet.tasks:,} tasks on {plural(spec['devices'], 'device')}.")
    problems.exit()


def _write_history(job: FleetSpec, start_ns: int, end_ns: int, location: str) -> None:
    from fleetprof.simulate.history import fill
    from fleetprof.store.store import Store

    with progress("Writing history") as advance:
        fill(Store(location, create=True), job, start_ns, end_ns, advance)


def _to_store(flushes: Iterable[Iterable["Frame"]], location: str, task_rows: bool) -> None:
    from fleetprof.store.maintenance import maintained
    from fleetprof.store.store import Store
    from fleetprof.worker.lane import LaneOptions
    from fleetprof.worker.local import LocalRunner

    runner = LocalRunner(Store(location, create=True), LaneOptions(task_rows=task_rows))
    with maintained(location):
        for frames in flushes:
            runner.send(frames)
            if runner.is_due() and (refused := runner.commit()):
                raise FleetprofError(refused[0][1])
        if refused := runner.commit():
            raise FleetprofError(refused[0][1])


def _to_files(flushes: Iterable[Iterable["Frame"]], folder: Path) -> None:
    from urllib.parse import quote

    from fleetprof.records.json_lines import encode_lines

    begun: set[Path] = set()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for frames in flushes:
            for frame in frames:
                source = frame.source
                path = folder / f"{quote(source.host, safe='')}-{source.device}-{source.session}.jsonl"
                with path.open("ab" if path in begun else "wb") as file:
                    file.write(
                        encode_lines(
                            source, frame.records, None if path in begun else frame.session, frame.ends
                        )
                    )
                begun.add(path)
    except OSError as error:
        raise FleetprofError(f"cannot write to {folder}: {error.strerror}") from error
