"""A restore of etcd that takes resource versions back, under a Gangline that runs or is down."""

import shutil

import pytest

from gangline_stack.nodes import node_manifest
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

pytestmark = [pytest.mark.real, pytest.mark.soak]


def copy_data(plane, source, target):
    plane.__exit__()
    shutil.rmtree(plane.folder / target, ignore_errors=True)
    shutil.copytree(plane.folder / source, plane.folder / target)
    plane.__enter__()


@pytest.mark.parametrize("down", [False, True])
def test_vanished_gangs_are_released_and_new_ones_start(make_control_plane, tmp_path, down):
    plane = make_control_plane()
    with Gangline(plane, tmp_path) as gangline:
        plane.add_nodes([node_manifest("n", gpus=8)])
        kubectl = gangline.install().kubectl
        kubectl.apply(queue("team", gpus=8))
        copy_data(plane, "etcd", "saved")
        service = gangline.start("run")
        maps = [{"metadata": {"name": f"m{n}"}, "kind": "ConfigMap"} for n in range(600)]
        kubectl.create([each | {"apiVersion": "v1"} for each in maps], "--validate=false")
        kubectl.apply(job("lost", "team", gpus=8))
        gangline.wait_for("GangReady", "lost")
        if down:
            service.kill()
        copy_data(plane, "saved", "etcd")
        if down:
            gangline.start("run")
        kubectl.apply(job("new", "team", gpus=8))
        gangline.wait_for("GangReady", "new", timeout=90)
        eventually(lambda: [g.ref.name for g in gangline.ledger().gangs.values()] == ["new"])
        gangline.verify()
