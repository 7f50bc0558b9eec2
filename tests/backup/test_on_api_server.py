import json

import pytest

from tests.support import billing as b
from tests.support import scenario_manifests as m
from tests.support.gangline import Gangline

pytestmark = [pytest.mark.real, pytest.mark.soak]


def job(name):
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "2"}}}
    return m.job(name, "q", pod={"containers": [container]})


def test_a_backup_taken_while_running_is_restored_under_later_gangs(make_control_plane, tmp_path):
    plane = make_control_plane(controllers=(), scheduler=False, kubelet=False)
    with Gangline(plane, tmp_path) as before:
        kubectl = before.install().kubectl
        before.configure(waitForPodsReady={"enable": False})
        local = m.manifest("LocalQueue", "q", spec={"clusterQueue": "q"})
        kubectl.apply([b.priced("cpu=0.04"), m.cluster_queue("q", cpu=4), local])
        before.start("run")
        kubectl.create(job("early"))
        before.wait_for("GangStarted", "early")
        before.cli("log", "export", tmp_path / "backup")
        kubectl.create(job("late"))
        before.wait_for("GangStarted", "late")
    specs = [kubectl.get("job", name)["spec"] for name in ("early", "late")]

    with Gangline(plane, tmp_path, log_url=f"sqlite:///{tmp_path}/restored.db") as after:
        after.cli("log", "import", tmp_path / "backup")
        after.start("run")
        after.wait_for("GangAdopted", "late")
        kubectl.create(job("waits"))
        after.wait_for("GangDeferred", "waits")
        assert [kubectl.get("job", name)["spec"] for name in ("early", "late")] == specs
        after.cli("replay", "--verify")
        events = [json.loads(line) for line in after.cli("audit").stdout.splitlines()]
        assert len({event["log"] for event in events}) == 2
        assert not [event for event in events if "Stop" in event["type"]]
        rows = after.json("usage", "--by", "gang")["rows"]
        assert [row["group"]["gang"] for row in rows] == ["default/early", "default/late"]
        assert all(float(row["cost"]) > 0 for row in rows)
