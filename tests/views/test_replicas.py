"""What is written for the gangs of a StatefulSet or a LeaderWorkerSet."""

from dataclasses import replace

from gangline_admission.provisioning.requests import objects_for, origin_for
from gangline_admission.views.replicas import is_scaled_away
from gangline_admission.views.workload_spec import address
from gangline_schemas import keys
from gangline_schemas.policy import ProvisioningConfig
from gangline_sim.world import World
from tests.forecast.stories import basics, job, queue, state_of, submit
from tests.support.scenario_async import simulated

JOB = job("train", 1)


async def admitted():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(), JOB)
        [gang] = (await state_of(world)).ledger.gangs.values()
        return gang


@simulated
async def test_a_leaders_gangs_share_a_workload_until_its_group_is_scaled_away():
    gang = await admitted()

    def led_by(name, uid):
        return replace(gang, uid=uid, ref=gang.ref.evolve(kind="LeaderWorkerSet", name=name))

    second = led_by("model-1", "a")
    assert address(second) == address(led_by("model-1", "b")) != address(led_by("model-0", "a"))

    def goes(replicas, active):
        labels = {keys.JOB_UID: second.job_uid}
        workload = {"metadata": {"labels": labels}, "spec": {"active": active}}
        owner = {"metadata": {"namespace": "default", "name": "model"}}
        return is_scaled_away(workload, owner | {"spec": {"replicas": replicas}})

    assert [goes(2, True), goes(1, True), goes(1, False)] == [False, True, False]


@simulated
async def test_a_rollout_asks_for_the_nodes_of_all_its_replicas():
    gang = await admitted()
    config = ProvisioningConfig(name="nodes", provisioning_class="queued")
    workload = {"metadata": {"name": "train", "uid": "w"}}

    def counts(rollout_count):
        spec = gang.request.spec.evolve(rollout_count=rollout_count)
        asking = replace(gang, request=gang.request.evolve(spec=spec))
        origin, templates = origin_for(asking, "nodes", config), {"main": JOB["spec"]["template"]}
        *_, (_, request) = objects_for(asking, templates, workload, origin, config)
        return [each["count"] for each in request["spec"]["podSets"]]

    assert (counts(None), counts(3)) == ([1], [3])
