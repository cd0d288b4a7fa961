import subprocess

import pytest
import yaml

from fleetprof.server.finding_series import ALERTS
from tests.alerting import ROOT, program

FOLDER = ROOT / "ops/prometheus"
RULE_FILES, TEST_FILES = sorted(FOLDER.glob("rules/*.yml")), sorted(FOLDER.glob("tests/*.yml"))
RULES = {
    rule["alert"]: rule
    for file in RULE_FILES
    for group in yaml.safe_load(file.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}


@pytest.mark.parametrize("arguments", [["check", "rules", *RULE_FILES], ["test", "rules", *TEST_FILES]])
def test_promtool_passes(arguments):
    subprocess.run([program("promtool"), *arguments], check=True)


def test_each_alert_has_a_case_that_fires_a_quiet_one_and_a_runbook_entry():
    tests = [test for file in TEST_FILES for test in yaml.safe_load(file.read_text())["tests"]]
    cases = {
        (case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in RULES for fires in (True, False)}
    runbook = (ROOT / "docs/alerts.md").read_text()
    assert [name for name in RULES if f"| `{name}` |" not in runbook] == []


def test_serve_names_its_alerts_as_the_rules_do():
    for kind, (name, severity, summary) in ALERTS.items():
        assert f'kind="{kind}"' in RULES[name]["expr"]
        assert (RULES[name]["labels"], RULES[name]["annotations"]["summary"]) == (
            {"severity": severity},
            summary,
        )
