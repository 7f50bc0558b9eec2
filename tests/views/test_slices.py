"""An elastic gang's Workloads, as it grows and shrinks."""

from gangline_kube.resources import WORKLOADS
from gangline_schemas import keys
from tests.support.scenario_async import simulated
from tests.support.scenario_manifests import job
from tests.support.views import Viewed, shown


class Elastic(Viewed):
    async def begin(self):
        await self.set_up(q={"cpu": 10})
        await self.apply([job("a", "q", 2, cpu=1, elastic=True), job("b", "q", cpu=6)])
        await self.advance(10_000)

    async def scale(self, pods):
        await self.edit("Job", "a", {"spec": {"parallelism": pods}})
        await self.advance(10_000)

    async def edit_slice(self, workload, **spec):
        await self.cluster.patch(WORKLOADS, "default", workload["metadata"]["name"], {"spec": spec})
        await self.advance(10_000)

    def slices(self):
        return [w for w in self.store.all(WORKLOADS) if w["metadata"]["name"].startswith("job-a-")]

    def summary(self):
        return [
            (
                each["spec"]["podSets"][0]["count"],
                shown(each["status"], "Finished") or shown(each["status"], "QuotaReserved"),
            )
            for each in self.slices()
        ]


@simulated
async def test_each_growth_is_a_slice_that_replaces_the_one_before():
    replaced, admitted = "True/WorkloadSliceReplaced", "True/QuotaReserved"
    async with Elastic() as world:
        await world.begin()
        await world.scale(4)
        await world.scale(6)
        await world.scale(7)
        assert world.summary() == [(2, replaced), (4, admitted), (7, "False/Pending")]
        first, second, third = (each["metadata"] for each in world.slices())
        for old, new in ((first, second), (second, third)):
            assert new["annotations"][keys.REPLACEMENT_FOR] == f"default/{old['name']}"
            assert new["annotations"][keys.SLICE_NAME] == first["name"]
        await world.scale(3)
        assert world.summary() == [(2, replaced), (3, admitted)]
        [assigned] = world.slices()[1]["status"]["admission"]["podSetAssignments"]
        assert (assigned["count"], assigned["resourceUsage"]) == (3, {"cpu": "3"})
        assert [e["reason"] for e in world.events("a")][:3] == ["Started", "Grew", "Pending"]


@simulated
async def test_what_was_written_on_a_slice_outlasts_it_and_the_pending_one():
    async with Elastic() as world:
        await world.begin()
        await world.edit_slice(world.slices()[0], priority=7)
        await world.scale(4)
        await world.scale(6)
        gang = next(g for g in world.admission.ledger.gangs.values() if g.ref.name == "a")
        assert gang.request.priority == 7
        await world.edit_slice(world.slices()[1], active=False)
        assert world.job("a")["spec"]["suspend"]
        assert world.admission.ledger.gangs[gang.uid].inactive == "User"
        assert len(world.slices()) == 2


@simulated
async def test_only_the_latest_replaced_slices_are_kept():
    async with Elastic() as world:
        await world.begin()
        for pods in [3, 2] * 9:
            await world.scale(pods)
        assert len(world.slices()) == 6
