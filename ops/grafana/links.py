"""Where a click on a series or a row leads. Label values are encoded, so that they stay text."""

from collections.abc import Callable
from dataclasses import dataclass

from grafana_foundation_sdk.builders.dashboard import DashboardLink

# Gives the Grafana expression for a label's value.
Lookup = Callable[[str], str]


def of_series(label: str) -> str:
    return f"${{__field.labels.{label}:percentencode}}"


def of_row(label: str) -> str:
    return f"${{__data.fields.{label}:percentencode}}"


def of_variable(label: str) -> str:
    return f"${{{label}:percentencode}}"


@dataclass(frozen=True)
class Link:
    title: str
    # The address up to its parameters, and the label that fills each of them.
    start: str
    parameters: dict[str, str]

    def built(self, value_of: Lookup) -> DashboardLink:
        parts = [f"{name}={value_of(label)}" for name, label in self.parameters.items()]
        return DashboardLink(self.title).url(self.start + "&".join([*parts, "from=${__from}", "to=${__to}"]))


def _page(title: str, page: str, *labels: str) -> Link:
    return Link(title, f"${{page:raw}}/?page={page}&", {label: label for label in labels})


def _dashboard(title: str, name: str, *labels: str) -> Link:
    return Link(title, f"/d/fleetprof-{name}?", {f"var-{label}": label for label in labels})


FINDING_PAGE = Link("Kernels, shapes and devices", "${page:raw}/?page=finding&", {"id": "finding"})
WORKLOAD_PAGE = _page("The workload's shapes", "workload", "workload")
OP_PAGE = _page("The op's shapes", "op", "workload", "op_type")
DEVICE_PAGE = _page("The device's shapes and memory", "device", "host", "device")
WORKLOAD_DASHBOARD = _dashboard("Workload dashboard", "workload", "workload")
DEVICE_DASHBOARD = _dashboard("Device dashboard", "device", "host", "device")

TO_WORKLOAD = (WORKLOAD_DASHBOARD, WORKLOAD_PAGE)
TO_DEVICE = (DEVICE_DASHBOARD, DEVICE_PAGE)
