"""Fixtures for every test. Those that need Kafka are in `tests/kafka_fixtures.py`."""

import logging
import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.kafka_fixtures", "tests.s3_fixtures"]

# It logs each attempt to reconnect, which would bury a failure's report.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


@pytest.fixture(scope="session")
def shared():
    """Real captures and the rule cases. Their licences keep them out of this repository."""
    folder = Path(os.environ.get("FLEETPROF_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "captures").is_dir():
        pytest.skip("no real captures: set FLEETPROF_TEST_DATA to a folder with captures/ and cases/")
    return folder


@pytest.fixture(scope="session")
def captures(shared):
    return shared / "captures"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    """A command that runs inside a test sets up logging as if it had a process to itself."""
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
