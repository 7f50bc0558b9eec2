"""The Lease, the rate limiter and `follow`, on virtual time."""

import asyncio
from contextlib import aclosing

import pytest
from structlog.testing import capture_logs

from gangline_kube.cluster import Change, Expired, Page, Unreachable
from gangline_kube.lease import LEASE_S, lead
from gangline_kube.rate_limit import RateLimiter
from gangline_kube.resources import LEASES, NAMESPACES
from gangline_kube.watching import Listed, follow
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_sim.cluster import MemoryCluster
from gangline_sim.loop import VirtualClock
from gangline_sim.store import Store
from tests.support.scenario_async import simulated


def now_s():
    return asyncio.get_running_loop().time()


def new_store():
    store = Store(VirtualClock())
    store.create(NAMESPACES, {"metadata": {"name": SYSTEM_NAMESPACE}})
    return store


class Replica(MemoryCluster):
    def __init__(self, store, name, skew_ms=0):
        super().__init__(store)
        self.cut_off = self.working = False
        self.task = asyncio.create_task(lead(self, VirtualClock(skew_ms), "x", name, self.work))

    async def get(self, *where):
        if self.cut_off:
            raise Unreachable("no route")
        return await super().get(*where)

    async def work(self):
        self.working = True
        try:
            await asyncio.Event().wait()
        finally:
            self.working = False


async def leader_and_standby():
    store = new_store()
    first = Replica(store, "first")
    await asyncio.sleep(1)
    second = Replica(store, "second", skew_ms=3_600_000)
    await asyncio.sleep(60)
    assert (first.working, second.working) == (True, False)
    return first, second


@simulated
async def test_a_leader_that_stops_hands_over_at_once():
    first, second = await leader_and_standby()
    first.task.cancel()
    await asyncio.sleep(1.5)
    assert (first.working, second.working) == (False, True)


@simulated
async def test_a_leader_that_is_cut_off_works_until_it_sees_its_successor():
    first, second = await leader_and_standby()
    first.cut_off = True
    await asyncio.sleep(LEASE_S - 3)
    assert not second.working
    await asyncio.sleep(5)
    assert (first.working, second.working) == (True, True)
    first.cut_off = False
    await asyncio.sleep(3)
    assert (first.working, second.working) == (False, True)
    second.task.cancel()
    await asyncio.sleep(2)
    assert first.working


@simulated
async def test_a_lease_lasts_as_long_as_its_holder_says():
    store, spec = new_store(), {"holderIdentity": "other", "leaseDurationSeconds": 3 * LEASE_S}
    store.create(LEASES, {"metadata": {"name": "x", "namespace": SYSTEM_NAMESPACE}, "spec": spec})
    standby = Replica(store, "standby")
    await asyncio.sleep(2 * LEASE_S)
    assert not standby.working
    await asyncio.sleep(2 * LEASE_S)
    assert standby.working


@simulated
async def test_a_failure_of_the_work_is_raised_and_frees_the_lease():
    async def fail():
        raise ValueError("broken")

    store = new_store()
    with pytest.raises(ValueError, match="broken"):
        await lead(MemoryCluster(store), VirtualClock(), "x", "first", fail)
    second = Replica(store, "second")
    await asyncio.sleep(0.1)
    assert second.working


@simulated
async def test_a_burst_is_free_and_the_rest_come_at_the_rate():
    limiter = RateLimiter(qps=10, burst=5)
    await asyncio.gather(*(limiter.acquire() for _ in range(25)))
    assert now_s() == pytest.approx(2, abs=0.01)


@simulated
async def test_urgent_waiters_go_first_and_a_cancelled_one_costs_nothing():
    limiter, served = RateLimiter(qps=1, burst=1), []

    async def wait(name, urgent):
        await limiter.acquire(urgent=urgent)
        served.append((name, now_s()))

    await limiter.acquire()
    view, gone, start = (
        asyncio.create_task(wait(*each))
        for each in (("view", False), ("gone", True), ("start", True))
    )
    await asyncio.sleep(0.5)
    gone.cancel()
    await asyncio.gather(view, start)
    assert served == [("start", 1), ("view", 2)]


@simulated
async def test_a_new_rate_reaches_those_already_waiting():
    limiter = RateLimiter(qps=0.01, burst=1)
    waiting = asyncio.gather(*(limiter.acquire() for _ in range(11)))
    await asyncio.sleep(1)
    limiter.configure(qps=10, burst=1)
    await waiting
    assert now_s() == pytest.approx(2, abs=0.02)


@simulated
async def test_a_watch_resumes_after_a_failure_and_lists_again_after_expiry():
    class Troubled(MemoryCluster):
        server = "https://api.example.com"

        async def watch(self, resource, version, *where, **selectors):
            resumed_from.append(version)
            if len(resumed_from) == 1:
                yield Change("BOOKMARK", {"metadata": {"resourceVersion": "900"}})
                raise Unreachable("reset")
            raise Expired("too old")

    resumed_from = []
    with capture_logs() as logs:
        async with aclosing(follow(Troubled(new_store()), NAMESPACES)) as stream:
            seen = [await anext(stream) for _ in range(5)]
    assert [type(each) for each in seen] == [Page, Listed, Change, Page, Listed]
    assert resumed_from == [seen[1].version, 900]
    assert [line["server"] for line in logs] == [Troubled.server]
