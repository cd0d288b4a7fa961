"""Made-up executions with counters, and their profiles."""

from fleetprof.pmu.profiles import profiles
from tests.making import Rig, Sender, info, pmu, task

PIPES = {"aiv_vec_ratio": 0.1, "aiv_scalar_ratio": 0.1, "aiv_mte2_ratio": 0.1, "aiv_mte3_ratio": 0.1}


def records(calls):
    """Each call is its metrics, with `duration` and the task info's fields under `about`."""
    made = []
    for number, call in enumerate(calls):
        metrics = {name: value for name, value in call.items() if name not in ("about", "duration")}
        start = number * 10**7
        made += [
            info(number, **call.get("about", {})),
            task(number, start, call.get("duration", 100_000)),
            pmu(number, start + 1, metrics=",".join(metrics), values=list(metrics.values())),
        ]
    return made


def measured(*calls):
    rig, sender = Rig(), Sender(pmu=True)
    rig.feed([*sender.frames(*records(calls)), *sender.end()])
    return rig


def profile(*calls):
    return profiles(measured(*calls).rows("pmu").lazy(), ["op_type"]).row(0, named=True)
