"""The files in deploy/monitoring. tests/e2e/test_life.py holds them against real metrics."""

import shutil
import subprocess

import pytest
import yaml

from gangline_stack.programs import ProgramUnavailable
from tests.support.cluster import needs_programs
from tests.support.monitoring import FOLDER, dashboard_queries

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def promtool():
    with needs_programs():
        if not (program := shutil.which("promtool")):
            raise ProgramUnavailable("promtool is not on PATH. It comes with Prometheus.")

    def run(*words):
        done = subprocess.run([program, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_the_alerts_and_the_dashboards_queries_are_valid(promtool, tmp_path):
    rules = [
        {"record": f"panel_{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(dashboard_queries())
    ]
    panels = tmp_path / "panels.yaml"
    panels.write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", FOLDER / "alerts.yaml", panels)


def test_an_alert_fires_for_a_service_with_only_standbys_and_not_for_one_that_leads(
    promtool, tmp_path
):
    leads = {("watcher", "a"): 1, ("watcher", "b"): 0, ("admission", "a"): 0}
    firing = 'count by (role) (ALERTS{alertname="GanglineHasNoLeader", alertstate="firing"})'
    expected = [{"labels": '{role="admission"}', "value": 1}]
    test = {
        "input_series": [
            {"series": f'gangline_leader{{role="{role}", instance="{at}"}}', "values": f"{n}x10"}
            for (role, at), n in leads.items()
        ],
        "promql_expr_test": [{"expr": firing, "eval_time": "5m", "exp_samples": expected}],
    }
    path = tmp_path / "test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(FOLDER / "alerts.yaml")], "tests": [test]}))
    promtool("test", "rules", path)
