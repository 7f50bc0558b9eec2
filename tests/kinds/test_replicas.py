"""Which gangs the pods of a StatefulSet, a LeaderWorkerSet or a special pod group make."""

import pytest

from gangline_schemas import keys
from gangline_schemas.gangs import MADE_IN_TURN, Ref
from gangline_workloads.kinds.pod_gang import PodGang, gangs_of
from gangline_workloads.kinds.pod_members import (
    FAST_ADMISSION,
    GROUP_NAME,
    GROUP_SIZE,
    LWS_PREFIX,
    SERVING,
    group_of,
    read_member,
)
from gangline_workloads.kinds.replicas import read_parent, replica_gangs
from tests.support.kinds import examples

GPU = "nvidia.com/gpu"


def pod(name, gpus=1, *, gated=True, second=0, labels=None, annotations=None, phase="Running"):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name.rpartition("-")[0]}
    metadata = {
        "name": name,
        "namespace": "default",
        "uid": f"{name}@{second}",
        "creationTimestamp": f"2026-01-01T00:00:{second:02}Z",
        "labels": {keys.QUEUE: "team"} | (labels or {}),
        "annotations": annotations or {},
        "ownerReferences": [owner | {"uid": "o", "controller": True}],
    }
    spec = {"containers": [{"name": "main", "resources": {"limits": {GPU: gpus}}}]}
    spec["schedulingGates"] = [{"name": keys.ADMISSION_GATE}] * gated
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": phase}}


def gangs(pods, kind="StatefulSet", **spec):
    [parent] = examples(kind)
    parent["spec"] |= spec
    return replica_gangs(group_of(pods[0]), map(read_member, pods), read_parent(parent))


def stamped(pods, gang, phase="start"):
    for each in pods:
        each["spec"]["schedulingGates"] = []
        each["metadata"]["labels"][keys.POD_SET] = "main"
        stamp = f"{each['metadata']['uid']}/1/{phase}"
        each["metadata"]["annotations"] |= {keys.STAMP: stamp, keys.UNDO: gang.undo_text()}
    return pods


def running(count):
    pods = [pod(f"shards-{n}") for n in range(count)]
    return stamped(pods, *gangs(pods, replicas=count))


def sizes(found):
    return [
        [(s.count, s.shape.containers[0].limits.get(GPU, 0)) for s in gang.seen(0).spec.pod_sets]
        for gang in found
    ]


def test_the_first_pod_of_a_stateful_set_asks_for_all_its_replicas():
    [gang] = gangs([pod("shards-0")], replicas=4)
    spec = gang.seen(0).spec
    assert sizes([gang]) == [[(4, 1)]] and spec.inadmissible is None
    assert spec.options.in_turn and spec.pod_sets[0].constraints.unmodelled is None
    [parallel] = gangs([pod("shards-0")], podManagementPolicy="Parallel")
    assert not parallel.seen(0).spec.options.in_turn


def test_a_replacement_joins_the_gang_and_a_larger_one_begins_another():
    *kept, _ = running(3)
    [same] = gangs([*kept, pod("shards-2", second=5)], replicas=3)
    assert same.seen(0).status.awaiting_start == 1
    assert sizes(gangs([*kept, pod("shards-2", 2, second=5)], replicas=3)) == [[(2, 1)], [(1, 2)]]
    # The replica that is being replaced next counts towards the newer gang.
    assert sizes(gangs([kept[0], pod("shards-2", 2, second=5)], replicas=3)) == [[(1, 1)], [(2, 2)]]


def test_only_the_gang_that_a_rollout_moves_to_tells_the_size_that_it_will_have():
    *kept, last = running(3)
    found = gangs([*kept, pod("shards-2", 2, second=5)], replicas=3)
    assert [gang.seen(0).spec.rollout_count for gang in found] == [None, 3]
    [whole] = gangs([*kept, last], replicas=5)
    assert whole.seen(0).spec.rollout_count is None


def test_a_pod_that_a_scale_down_has_yet_to_delete_is_still_counted():
    assert sizes(gangs(running(3), replicas=1)) == [[(3, 1)]]


def test_replicas_that_were_started_one_by_one_run_on_and_the_rest_are_one_gang():
    first = pod("shards-0")
    alone = PodGang(Ref(kind="Pod", namespace="default", name="shards-0"), [read_member(first)])
    assert read_member(*stamped([first], alone)).alone
    assert sizes(gangs([first, pod("shards-1", second=5)], replicas=3)) == [[(2, 1)]]


def test_pods_that_are_found_running_do_not_bring_waiting_ones_with_them():
    found = gangs([pod("shards-0", gated=False), pod("shards-1", second=1)], replicas=3)
    assert sizes(found) == [[(1, 1)], [(2, 1)]]
    assert [gang.seen(0).status.suspended for gang in found] == [False, True]


def test_the_pods_that_follow_a_stop_are_a_new_gang_of_every_replica():
    pods = [pod("shards-0"), pod("shards-1")]
    [_, going] = stamped(pods, *gangs(pods), phase="stop")
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:01:00Z"
    old, new = gangs([going, pod("shards-0", second=9)])
    assert old.uid != new.uid and sizes([new]) == [[(2, 1)]]
    assert old.seen(0).spec.inadmissible.type == "Incomplete"


def test_an_orphaned_replica_stays_in_its_gang():
    pods = running(2)
    for each in pods:
        del each["metadata"]["ownerReferences"]
    assert sizes(replica_gangs(group_of(pods[0]), map(read_member, pods), None)) == [[(2, 1)]]


def of_group(name, revision="a", **options):
    labels = {f"{LWS_PREFIX}name": "model", f"{LWS_PREFIX}template-revision-hash": revision}
    marks = {f"{LWS_PREFIX}size": "3"}
    marks |= {f"{LWS_PREFIX}leader-name": "model-0"} if name != "model-0" else {}
    return pod(name, labels=labels, annotations=marks, **options)


@pytest.mark.parametrize(
    ("policy", "unmodelled"), [("LeaderCreated", None), ("LeaderReady", MADE_IN_TURN)]
)
def test_a_leader_asks_for_its_workers_before_they_exist(policy, unmodelled):
    [gang] = gangs([of_group("model-0", gpus=0)], "LeaderWorkerSet", startupPolicy=policy)
    assert gang.ref.name == "model-0" and sizes([gang]) == [[(1, 0), (2, 1)]]
    assert [each.constraints.unmodelled for each in gang.pod_sets] == [None, unmodelled]


def test_a_new_revision_of_a_group_is_a_new_gang_beside_the_old_ones_workers():
    pods = [of_group("model-0-1"), of_group("model-0", "b", second=5)]
    old, new = gangs(pods, "LeaderWorkerSet")
    assert old.seen(0).spec.inadmissible.type == "Incomplete"
    assert sizes([new]) == [[(1, 1), (2, 1)]]


def test_a_worker_beyond_its_groups_size_is_never_started():
    [gang] = gangs([of_group("model-0"), of_group("model-0-3")], "LeaderWorkerSet")
    assert [member.name for member in gang.startable(1)] == ["model-0"]


def in_group(name, mark, **options):
    return pod(
        name, labels={GROUP_NAME: "g"}, annotations={GROUP_SIZE: "2", mark: "true"}, **options
    )


def test_a_group_with_fast_admission_is_queued_whole_with_its_first_pod():
    first, later = (read_member(in_group(name, FAST_ADMISSION)) for name in ("a-0", "a-1"))
    [early], [whole] = (gangs_of(first.group, pods) for pods in ([first], [first, later]))
    assert early.seen(0).spec == whole.seen(0).spec and sizes([early]) == [[(2, 1)]]
    assert early.seen(0).spec.inadmissible is None and len(whole.startable(1)) == 2


def test_a_serving_group_neither_finishes_nor_returns_an_exited_pods_share():
    done = [
        read_member(in_group(n, SERVING, gated=False, phase="Succeeded")) for n in ("a-0", "a-1")
    ]
    [gang] = gangs_of(done[0].group, done)
    seen = gang.seen(0)
    assert seen.status.outcome is None and sum(seen.status.needed.values()) == 2
    assert seen.spec.options.workload_type == "service"
