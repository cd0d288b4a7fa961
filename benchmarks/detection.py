"""How often the detectors find what was injected, and what they find where nothing was.

python -m benchmarks.detection CAPTURES recall|false [--workload NAME] [--sampled] [--seed N] [--count N]
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

from benchmarks.detection_fleets import DEVICES, WORKLOADS, Workload, disturb
from tests.findings.fleets import at, found_in, stored

BEFORE, AFTER = 20, 5
QUIET_WINDOWS = 360
# Seeds below this were tuned on.
FIRST_FRESH_SEED = 200_000


def slowed(workload, seed, size=0.05, event=None, sampled=False):
    """A history with one signature slower in its last windows, and that signature."""
    history = workload.history(BEFORE + AFTER, seed, f"trial-{seed}")
    signature = workload.ordinary_major(history)
    if sampled:
        history.sample()
    if event:
        history.restart(BEFORE, **({"cann_version": "1"} if event == "upgrade" else {}))
    history.factor[BEFORE:, :, signature] *= 1 + size
    return history, history.job.signatures.row(signature, named=True)


def quiet(workload, seed, sampled=False):
    history = workload.history(QUIET_WINDOWS, seed, f"quiet-{seed}")
    disturb(history)
    if sampled:
        history.sample()
    return history


def findings_by_workload(results):
    with tempfile.TemporaryDirectory() as folder:
        found = found_in(
            stored(folder, {kind: pl.concat(each[kind] for each in results) for kind in results[0]})
        )
    names = [each["op"]["workload"][0] for each in results]
    return [[finding for finding in found if finding.workload == name] for name in names]


def names_signature(findings, signature):
    wanted = (signature["op_type"], signature["input_shapes"])
    listed = [
        s for f in findings if f.kind == "regression" and f.opened_ns > at(BEFORE) for s in f.signatures
    ]
    return any((each["op_type"], each["input_shapes"]) == wanted for each in listed)


def recall(workload, seeds, sampled):
    for size, event in [
        (0.05, None),
        (0.05, "upgrade"),
        (0.1, "upgrade"),
        (0.1, "restart"),
    ]:
        trials = [slowed(workload, seed, size, event, sampled) for seed in seeds]
        found = findings_by_workload([history.results() for history, _ in trials])
        hits = sum(names_signature(findings, trial[1]) for findings, trial in zip(found, trials, strict=True))
        print(f"signature {size:.0%} slower, {event or 'within a run'}: {hits} of {len(seeds)}", flush=True)
    histories = [workload.history(BEFORE + AFTER, seed, f"trial-{seed}") for seed in seeds]
    for seed, history in zip(seeds, histories, strict=True):
        history.factor[BEFORE:, seed % DEVICES] *= 1.1
        if sampled:
            history.sample()
    found = findings_by_workload([history.results() for history in histories])
    hits = sum(
        [(finding.kind, finding.device) for finding in findings] == [("straggler", seed % DEVICES)]
        for seed, findings in zip(seeds, found, strict=True)
    )
    print(f"device 10% slow, named alone: {hits} of {len(seeds)}")


def false_findings(workload, seeds, sampled):
    """Withdrawn findings count too, since they were delivered."""
    causes = Counter()
    for seed in seeds:
        for finding in findings_by_workload([quiet(workload, seed, sampled).results()])[0]:
            causes[finding.kind + (" at an upgrade" if finding.evidence.get("new_release") else "")] += 1
            print(f"  {finding.summary}", flush=True)
    days = len(seeds) * DEVICES * QUIET_WINDOWS / 1440
    print(f"{causes.total()} false findings in {days:g} device-days: {dict(causes)}")


def arguments(description, count):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--workload", choices=WORKLOADS, default="alexnet")
    parser.add_argument("--seed", type=int, default=FIRST_FRESH_SEED)
    parser.add_argument(
        "--count", type=int, default=count, help="trials, or quiet fleets of 2 device-days each"
    )
    return parser


if __name__ == "__main__":
    parser = arguments(__doc__, 100)
    parser.add_argument("measure", choices=["recall", "false"])
    parser.add_argument("--sampled", action="store_true", help="every window is a session of its own")
    given = parser.parse_args()
    measure = recall if given.measure == "recall" else false_findings
    measure(
        Workload(given.captures, given.workload), range(given.seed, given.seed + given.count), given.sampled
    )
