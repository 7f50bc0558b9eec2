"""After an outage, a timeout waits for Kubernetes' own controllers."""

import asyncio

import pytest

from gangline_admission.applier.contact import Contact
from gangline_kube.outages import Outages
from gangline_sim.cluster import MemoryCluster
from gangline_sim.world import World
from tests.support.scenario_async import simulated


@pytest.mark.parametrize(("outage_s", "recovery_s"), [(0, 0), (2, 0), (10, 60), (3600, 120)])
@simulated
async def test_contact_counts_from_when_the_controllers_have_recovered(outage_s, recovery_s):
    now_s, outages = asyncio.get_running_loop().time, Outages()
    outages.failed(now_s())
    await asyncio.sleep(outage_s)
    outages.failed(now_s())
    outages.answered(now_s())

    contact = Contact(MemoryCluster(World().store), outages)
    contact.watch("starting", True)
    probing = asyncio.create_task(contact.run())
    await asyncio.sleep(200)
    probing.cancel()
    assert contact.unbroken_ms() == pytest.approx((200 - recovery_s) * 1000, abs=100)
