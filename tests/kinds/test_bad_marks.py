"""Annotations of ours that a user wrote, and names at Kubernetes' limits."""

import json

import orjson
import pytest

from gangline_kube.cluster import Refused
from gangline_kube.resources import JOBS, NAMESPACES
from gangline_ledger.wording import timestamp
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.gangs import Ref
from gangline_sim.cluster import MemoryCluster
from gangline_sim.store import Store
from gangline_workloads.kinds import KINDS, workload_name
from gangline_workloads.kinds.pod_members import GROUP_NAME, GROUP_SIZE, read_member
from tests.support.kinds import example, examples

JOB = KINDS["Job"]


def started(kind, key, value):
    return example(kind, annotations={keys.STAMP: "u1/1/start", key: json.dumps(value)})


def grant(**fields):
    piece = {"podSet": "main", "count": 1, "flavors": {"cpu": "a"}, "amounts": {"cpu": 1}}
    return {"clusterQueue": "research", "slices": [piece | fields]}


@pytest.mark.parametrize("kind", ["Job", "Pod"])
@pytest.mark.parametrize(
    "fields",
    [
        {"count": -1},
        {"count": 10**12},
        {"amounts": {"cpu": -1}},
        {"amounts": {"cpu": 10**30}},
        {"tolerations": [{}] * 50_000},
        {"flavors": 3},
    ],
)
def test_a_grant_that_we_could_not_have_written_is_ignored(kind, fields):
    assert KINDS[kind].project(started(kind, keys.GRANT, grant())).status.grant
    assert KINDS[kind].project(started(kind, keys.GRANT, grant(**fields))).status.grant is None


def test_an_object_with_no_queue_can_claim_neither_a_grant_nor_another_gang():
    job = started("Job", keys.GRANT, grant())
    pod = started("Pod", keys.UNDO, {"gang": "another", "podSets": []})
    assert read_member(pod).admitted
    for obj in (job, pod):
        del obj["metadata"]["labels"][keys.QUEUE]
    assert (JOB.project(job).status.grant, read_member(pod).admitted) == (None, None)


def test_a_forged_stamp_cannot_use_up_the_attempts():
    job = example("Job", annotations={keys.STAMP: "u1/999999999/stop"})
    del job["metadata"]["labels"][keys.QUEUE]
    assert JOB.project(job).status.stamp is None
    following = example("Job", annotations={keys.STAMP: "u1/1000000000/start"})
    assert JOB.project(following).status.stamp.attempt == 10**9


def test_a_count_that_no_request_could_carry_is_not_restored():
    undo = json.dumps({"lowered": {"parallelism": [10**30, 2]}})
    job = example("Job", annotations={keys.UNDO: undo}, parallelism=2)
    assert orjson.loads(orjson.dumps(JOB.restored(job)))["spec"]["parallelism"] == 2


class FixedCompletions(MemoryCluster):
    async def patch(self, resource, namespace, name, patch, *, status=False):
        if "completions" in patch.get("spec", {}):
            raise Refused("spec.completions: field is immutable")
        return await super().patch(resource, namespace, name, patch, status=status)


async def test_a_stop_ends_even_if_the_counts_to_restore_are_refused():
    store = Store(SystemClock())
    store.create(NAMESPACES, {"metadata": {"name": "default"}})
    [job] = examples("Job")
    job["spec"]["completions"] = 2
    job["metadata"]["annotations"] = {keys.UNDO: '{"lowered": {"completions": [9, 2]}}'}
    await JOB.stop(FixedCompletions(store), store.create(JOBS, job), 1)
    assert JOB.project(store.get(JOBS, "default", job["metadata"]["name"])).status.settled


def test_a_template_with_no_spec_can_still_be_restored_for_a_stop():
    jobset = example("JobSet", annotations={keys.UNDO: "{}"})
    del jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    assert keys.UNDO not in KINDS["JobSet"].restored(jobset)["metadata"]["annotations"]


def test_the_longest_deadline_is_still_a_date():
    options = JOB.project(example("Job", activeDeadlineSeconds=2**63 - 1)).spec.options
    assert timestamp(options.active_deadline_ms).startswith("2262")


def test_a_long_name_is_not_cut_at_a_dot():
    assert ".-" not in workload_name(Ref(kind="Pod", namespace="a", name="x" * 242 + ".y"), "u1")


@pytest.mark.parametrize("name, valid", [("a.b-c", True), ("a..b", False), ("a.-b", False)])
def test_a_group_needs_a_name_that_its_workload_can_have(name, valid):
    pod = example("Pod", labels={GROUP_NAME: name}, annotations={GROUP_SIZE: "1"})
    group = {"metadata": {"namespace": "default", "name": name}, "items": [pod]}
    assert (KINDS["PodGroup"].project(group).spec.inadmissible is None) == valid
