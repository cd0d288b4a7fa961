import pytest

from tests.sources.raw.builder import Capture


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "PROF_1")
