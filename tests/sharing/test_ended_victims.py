"""A victim may finish by itself before its stop is written."""

from random import Random

import pytest

from gangline_schemas import facts as f
from gangline_schemas.inputs import Membership
from tests.support import differing as build
from tests.support.differing import admitted, one_queue


@pytest.mark.parametrize("outcome", ["Succeeded", "Failed"])
def test_its_preemptor_keeps_the_room_until_its_last_pod_has_gone(outcome):
    driver, rng = build.Driver(), Random(0)
    one_queue(driver, gpus=1, preempt_within="LowerPriority")
    victim, urgent = (build.gang(n, "q", (build.pod_set(rng, 1, 1),), n) for n in range(2))
    member = Membership(gang=victim.uid, attempt=1, pod_set="main")
    driver.feed([victim])
    driver.feed([pod := build.stranger(0, "n0").evolve(member=member, namespace="default")])
    assert f.StopOrdered in map(type, driver.step(driver.inputs([urgent])))

    ended = build.with_status(driver.scheduler.reports.workloads[victim.uid], outcome=outcome)
    assert not admitted(driver.feed([ended]))
    assert driver.scheduler.reports.gangs[urgent.uid].reservation
    assert admitted(driver.feed([build.gone(pod)])) == ["j1"]
