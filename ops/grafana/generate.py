"""Writes the dashboards' JSON: `python -m ops.grafana.generate`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from ops.grafana.devices import device, fleet, memory, workload
from ops.grafana.service import findings, pipeline

FOLDER = Path(__file__).with_name("dashboards")


class _Encoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        """The SDK cannot leave a placement unset, and its own hides links and annotations in a menu."""
        plain = super().default(obj)
        if isinstance(plain, dict) and plain.get("placement") == "inControlsMenu":
            del plain["placement"]
        return plain


def dashboard_files() -> dict[str, str]:
    encoder = _Encoder(sort_keys=True, indent=1)
    return {
        f"{make.__name__}.json": encoder.encode(make().build()) + "\n"
        for make in (fleet, workload, device, findings, memory, pipeline)
    }


if __name__ == "__main__":
    for name, content in dashboard_files().items():
        (FOLDER / name).write_text(content)
