import subprocess
import sys
import zipfile
from pathlib import Path

from tests.processes import environment

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_whole_package_and_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name for name in wheel.namelist() if name.startswith("fleetprof/")}
    files = [
        path for path in (ROOT / "streams/fleetprof").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    assert packed == {str(path.relative_to(ROOT / "streams")) for path in files}
    command = [
        sys.executable,
        "-m",
        "fleetprof",
        "simulate",
        "--store",
        tmp_path / "store",
        "--seconds",
        "0.1",
    ]
    subprocess.run(command, cwd=tmp_path / "site", env=environment(), check=True)
    assert list((tmp_path / "store/kind=op").rglob("*.parquet"))
