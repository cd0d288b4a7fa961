import json
import re

from ops.grafana.generate import FOLDER, dashboard_files


def test_the_committed_json_is_current():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == dashboard_files(), "run `python -m ops.grafana.generate`"


def test_every_variable_is_declared_and_every_linked_dashboard_exists():
    files = dashboard_files().values()
    names = {
        (board := json.loads(text))["uid"]: {v["name"] for v in board["templating"]["list"]} for text in files
    }
    for text, declared in zip(files, names.values(), strict=True):
        assert set(re.findall(r"\$\{?([a-z]\w*)", text)) <= declared
        for uid, parameters in re.findall(r'"/d/([\w-]+)\?([^"]*)', text):
            assert set(re.findall(r"var-(\w+)", parameters)) <= names[uid]
