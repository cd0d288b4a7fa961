import pytest

from fleetprof.pmu.planning import GROUPS
from fleetprof.sampling.lifecycle import Collection, OutOfOrderError, State
from fleetprof.sampling.passes import Pass, pass_of_group
from fleetprof.sampling.rules import InvalidSettingError

ARGUMENTS = {"start": ["job-1"], "start_pass": [pass_of_group("Memory")]}
WAY_IN = ["init", "start", "start_pass"]


class Recorder:
    def __init__(self):
        self.calls = []
        self.failing = []

    def __getattr__(self, name):
        def call(*_):
            self.calls.append(name)
            if name in self.failing:
                raise OSError(name)

        return call


def collection_in(state):
    collection = Collection(profiler := Recorder())
    for name in WAY_IN[: list(State).index(state)]:
        call(collection, name)
    profiler.calls.clear()
    return collection, profiler


def call(collection, name):
    getattr(collection, name)(*ARGUMENTS.get(name, []))


ALLOWED = {
    (State.NEW, "init"): (State.READY, []),
    (State.NEW, "uninit"): (State.NEW, []),
    (State.READY, "init"): (State.READY, []),
    (State.READY, "start"): (State.STARTED, ["open"]),
    (State.READY, "uninit"): (State.NEW, []),
    (State.STARTED, "init"): (State.STARTED, []),
    (State.STARTED, "start"): (State.STARTED, ["close", "open"]),
    (State.STARTED, "start_pass"): (State.IN_PASS, ["begin_pass"]),
    (State.STARTED, "stop_pass"): (State.STARTED, []),
    (State.STARTED, "stop"): (State.READY, ["close"]),
    (State.STARTED, "uninit"): (State.NEW, ["close"]),
    (State.IN_PASS, "init"): (State.IN_PASS, []),
    (State.IN_PASS, "start"): (State.STARTED, ["end_pass", "close", "open"]),
    (State.IN_PASS, "start_pass"): (State.IN_PASS, ["end_pass", "begin_pass"]),
    (State.IN_PASS, "stop_pass"): (State.STARTED, ["end_pass"]),
    (State.IN_PASS, "stop"): (State.READY, ["end_pass", "close"]),
    (State.IN_PASS, "uninit"): (State.NEW, ["end_pass", "close"]),
}


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("name", [*WAY_IN, "stop_pass", "stop", "uninit"])
def test_every_call_in_every_state(state, name):
    collection, profiler = collection_in(state)
    if (state, name) in ALLOWED:
        call(collection, name)
    else:
        with pytest.raises(OutOfOrderError, match=state.value):
            call(collection, name)
    assert (collection.state, profiler.calls) == ALLOWED.get((state, name), (state, []))


@pytest.mark.parametrize(
    ("state", "name", "error", "after", "calls"),
    [
        (State.READY, "start", "open", State.READY, ["open", "close"]),
        (State.STARTED, "start_pass", "begin_pass", State.STARTED, ["begin_pass", "end_pass"]),
        (State.IN_PASS, "stop", "close", State.READY, ["end_pass", "close"]),
        (State.IN_PASS, "uninit", "close", State.NEW, ["end_pass", "close"]),
    ],
)
def test_a_failure_is_cleaned_up(state, name, error, after, calls):
    collection, profiler = collection_in(state)
    profiler.failing = [error, "end_pass"]
    with pytest.raises(OSError, match=error):
        call(collection, name)
    assert (collection.state, profiler.calls) == (after, calls)
    profiler.failing = []
    collection.uninit()


def test_wrong_parameters_change_nothing():
    collection, profiler = collection_in(State.IN_PASS)
    for wrong in (
        lambda: collection.init([64]),
        lambda: collection.start("a_b"),
        lambda: collection.start_pass(Pass("Memory", (0,), ())),
        lambda: collection.start_pass(Pass("Memory", (), tuple(range(1, 10)))),
    ):
        with pytest.raises(InvalidSettingError):
            wrong()
    assert (collection.state, profiler.calls) == (State.IN_PASS, [])
    for group in GROUPS:
        collection.start_pass(pass_of_group(group))
