"""Whose a session is: by the options, then the capture, then its folders' names, then the environment."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import reduce
from importlib import metadata
from pathlib import Path

from fleetprof.records.framing import Recording
from fleetprof.records.kinds import NO_ID, SESSION
from fleetprof.records.rules import checked_values
from fleetprof.records.session import Session
from fleetprof.sources.context import Overrides
from fleetprof.sources.folders import spelled_out

_UNASSIGNED = Session().workload
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# What Slurm calls a job that has no name. Unrelated jobs must not share a baseline.
_NAMELESS_JOBS = ("bash", "sh", "zsh", "interactive", "wrap", "sbatch", "python", "python3", "torchrun")
_NAMING_FOLDER = re.compile(r"(workload|namespace|pod_name|container_name|\w{1,40}_version)=(.+)")
_CANN_FOLDER = re.compile(r"/(?:ascend-toolkit/|cann-|cann/)(\d+\.\d[\w.-]*)")


def _variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name))), None)


def this_host() -> str:
    """In a pod the host name is the pod's, so the node's comes first."""
    return _variable("NODE_NAME", "SLURMD_NODENAME") or socket.gethostname()


def _pod_labels() -> Iterator[tuple[str, str | None]]:
    """Named as npu-exporter names them."""
    if _variable("KUBERNETES_SERVICE_HOST"):
        namespace = _variable("POD_NAMESPACE")
        with suppress(OSError):
            namespace = namespace or _NAMESPACE_FILE.read_text().strip()
        yield "namespace", namespace
        yield "pod_name", _variable("POD_NAME") or socket.gethostname()
        yield "container_name", _variable("CONTAINER_NAME")


def _version_labels() -> Iterator[tuple[str, str | None]]:
    home = _variable("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
    if home and (found := _CANN_FOLDER.search(os.path.realpath(home))):
        yield "cann_version", found[1]
    for package in ("torch_npu", "mindspore", "vllm_ascend"):
        with suppress(metadata.PackageNotFoundError):
            yield f"{package}_version", metadata.version(package)


def from_environment(in_job: bool) -> Session:
    """Slurm's variables are always a job's. A pod, a rank and versions may be the collector's own."""
    workload = _variable("SLURM_JOB_NAME")
    workload = None if workload in _NAMELESS_JOBS else workload
    labels, rank = {"slurm_job_id": _variable("SLURM_JOB_ID")}, ""
    if in_job:
        labels |= dict([*_pod_labels(), *_version_labels()])
        workload = workload or (_variable("JOB_NAME") if "pod_name" in labels else None)
        rank = _variable("RANK", "SLURM_PROCID") or ""
    return Session(
        workload=workload or _UNASSIGNED,
        rank=int(rank) if rank.isdecimal() and int(rank) < NO_ID else None,
        labels={name: value for name, value in labels.items() if value},
    )


def _from_folders(path: Path) -> Session:
    """Folders such as `pod_name=train-0`, by which a job tells a collector in another pod who it is."""
    found = (_NAMING_FOLDER.fullmatch(name) for name in spelled_out(path).parts if name.isprintable())
    labels = {each[1]: each[2] for each in found if each}
    return Session(workload=labels.pop("workload", _UNASSIGNED), labels=labels)


def _filled(session: Session, other: Session) -> Session:
    return replace(
        session,
        workload=other.workload if session.workload == _UNASSIGNED else session.workload,
        rank=other.rank if session.rank is None else session.rank,
        labels=other.labels | session.labels,
    )


@dataclass(frozen=True)
class Identity:
    overrides: Overrides
    rank: int | None
    environment: Session

    def session(self, stated: Session, path: Path | None = None) -> Session:
        """`stated` is what the capture at `path` says of itself."""
        given = self.overrides.applied_to(stated if self.rank is None else replace(stated, rank=self.rank))
        filled = reduce(_filled, [_from_folders(path) if path else Session(), self.environment], given)
        try:
            checked_values(SESSION.fields, asdict(filled))
        except ValueError:
            # Workers would refuse every frame, which is worse than going without what was found.
            return given
        return filled

    def named(self, recording: Recording, path: Path | None = None) -> Recording:
        return replace(recording, session=self.session(recording.session, path))
