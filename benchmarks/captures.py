"""Times `fleetprof report --view op-summary --format csv` beside `md5sum` over the same files.

    python benchmarks/captures.py RAW_CAPTURE [--expected TOTALS.json] [--db UNIFIED.db] [--csv TABLE.csv]

RAW_CAPTURE is a PROF_* folder, such as a capture generator writes. TOTALS.json gives each op type's count and
total nanoseconds. Without `--csv`, the table is the op summary of the raw capture itself.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

FLEETPROF = [sys.executable, "-m", "fleetprof"]


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_bytes: int


def run(command: list[str], output: Path = Path(os.devnull)) -> Cost:
    with output.open("wb") as out:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if process.wait() or status:
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(seconds, usage.ru_maxrss * 1024)


def op_summary(path: Path) -> list[str]:
    return [*FLEETPROF, "report", str(path), "--view", "op-summary", "--format", "csv"]


def compare(title: str, path: Path, files: list[Path], repeats: int) -> None:
    """The two take turns, so that both meet the same load on the machine."""
    turns = [(run(["md5sum", *map(str, files)]), run(op_summary(path))) for _ in range(repeats)]
    digest, report = (min(costs) for costs in zip(*turns, strict=True))
    size, peak = sum(file.stat().st_size for file in files), max(cost.peak_bytes for _, cost in turns)
    print(
        f"{title:<11} {size / 1e6:>6,.0f} MB  md5sum {digest.seconds:5.2f} s  "
        f"report {report.seconds:5.2f} s = {report.seconds / digest.seconds:4.1f}x md5sum  "
        f"peak {peak / 1e9:.2f} GB = {peak / size:.1f}x the input",
        flush=True,
    )


def check_totals(path: Path, expected: dict[str, list[int]]) -> None:
    printed = subprocess.check_output([*FLEETPROF, "report", str(path), "--format", "json"])
    found = {row["op_type"]: [row["count"], row["total_ns"]] for row in json.loads(printed)}
    if found != expected:
        sys.exit(f"{path} gives {found}, and not {expected}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("capture", type=Path)
    for name in ("--expected", "--csv", "--db"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()

    slices = [path for path in given.capture.glob("*/data/*.slice_*") if path.suffix.startswith(".slice_")]
    if not slices:
        parser.error(f"{given.capture} has no raw slices")
    compare("raw slices", given.capture, slices, given.repeats)
    with tempfile.TemporaryDirectory() as folder:
        own_table = Path(folder, "op_summary.csv")
        run(op_summary(given.capture), own_table)
        if given.expected:
            for path in (given.capture, own_table):
                check_totals(path, json.loads(given.expected.read_text()))
            print("The counts and totals are as expected, in the op statistics and in the op summary.")
        table = given.csv or own_table
        compare("CSV", table, [table], given.repeats)
    if given.db:
        compare("unified db", given.db, [given.db], given.repeats)


if __name__ == "__main__":
    main()
