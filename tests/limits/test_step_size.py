"""No input makes a step too large for one record, which would stop every leader in turn."""

from itertools import count

import pytest

from gangline_ledger.wording import describe
from gangline_scheduler import Input, Scheduler, StoredState
from gangline_schemas import inputs as i
from gangline_schemas.api.policies import to_policy
from gangline_schemas.gangs import (
    Container,
    GangSpec,
    Grant,
    Placement,
    PodSet,
    PodShape,
    Ref,
    Slice,
    Stamp,
)
from gangline_schemas.matching import Taint
from gangline_schemas.policy import Namespace
from gangline_schemas.topics import MAX_RECORD_BYTES, Topic
from tests.support import scenario_manifests as m

LONGEST_NAME = 253
ONE_GPU = PodShape(containers=(Container(requests={m.GPU: 1}),))
STARTED = {"suspended": False, "stamp": Stamp(attempt=1, phase="start")}


class Bench:
    """The scheduler alone, since these clusters are too large to simulate cheaply."""

    def __init__(self, gpus=10_000, fixed=False):
        self._scheduler, self._versions = Scheduler(StoredState()), count(1)
        manifests = [
            m.flavor("default", fixed),
            m.cluster_queue("q", gpus=gpus, within="LowerPriority"),
            m.manifest("LocalQueue", "q", spec={"clusterQueue": "q"}),
            m.manifest("WorkloadPriorityClass", "high", value=1),
        ]
        manifests[2]["metadata"]["namespace"] = "default"
        self.see(i.Watching(cluster="", session=0, sources=()), *map(policy_of, manifests))

    def see(self, *records):
        """The facts that follow, by type, from steps that each fit in a record."""
        versioned = (r.model_copy(update={"version": next(self._versions)}) for r in records)
        inputs, facts = [Input(Topic.JOBS, 0, record) for record in versioned], {}
        while inputs or self._scheduler.busy:
            step, inputs = self._scheduler.step(inputs, 1_000_000), []
            assert sum(len(fact.encode()) + 1 for fact in step) < MAX_RECORD_BYTES - 1000
            for fact in step:
                facts.setdefault(fact.type, []).append(fact)
        return facts


def policy(value):
    return i.PolicySeen(source=value.kind, uid=value.name, version=0, policy=value)


def policy_of(manifest):
    return policy(to_policy(manifest))


def nodes(number, name_length, gpus=2):
    names = (str(n).rjust(name_length, "n") for n in range(number))
    room = {m.GPU: gpus, "pods": 110}
    return [i.NodeSeen(source="Node", uid=n, version=0, name=n, allocatable=room) for n in names]


def gang(name, pods, *, sets=1, user="", priority=None, **status):
    pod_sets = [PodSet(name=f"s{n}", count=pods, shape=ONE_GPU) for n in range(sets)]
    return i.GangSeen(
        source="Job",
        uid=name.rjust(36, "0"),
        version=0,
        ref=Ref(kind="Job", namespace="default", name=name),
        created_ms=0,
        spec=GangSpec(queue="q", user=user, priority_class=priority, pod_sets=pod_sets),
        status=i.GangStatus(**{"suspended": True, "needed": {"s0": pods}} | status),
    )


def pod(owner, name, **where):
    member = i.Membership(gang=owner.uid, attempt=1, pod_set="s0")
    fields = {"namespace": "default", "created_ms": 0, "shape": ONE_GPU, "member": member}
    return i.PodSeen(source="Pod", uid=name, version=0, name=name, **fields, **where)


def waiting(facts):
    assert "GangAdmitted" not in facts
    assert "StopOrdered" not in facts
    return describe(facts["GangDeferred"][-1])


def test_the_largest_gang_is_admitted_on_5000_fixed_nodes():
    [admitted] = Bench(fixed=True).see(*nodes(5000, 63), gang("huge", 10_000))["GangAdmitted"]
    assert len(admitted.grant.slices[0].placement.nodes) == 5000


def test_a_gang_whose_nodes_cannot_all_be_named_waits_and_others_go_on():
    bench = Bench(fixed=True)
    facts = bench.see(*nodes(4000, LONGEST_NAME), gang("huge", 8000))
    assert "more than 500,000 bytes, which is the limit" in waiting(facts)
    assert "GangAdmitted" in bench.see(gang("small", 2))


def test_such_a_gang_is_still_charged_if_it_is_found_running():
    where = nodes(4000, LONGEST_NAME)
    flavors = {"flavors": {m.GPU: "default"}, "amounts": {m.GPU: 1}}
    piece = Slice(pod_set="s0", count=4000, placement=Placement(nodes={}), **flavors)
    huge = gang("huge", 4000, grant=Grant(cluster_queue="q", slices=[piece]), **STARTED)
    pods = [pod(huge, f"p{n}", node=node.name) for n, node in enumerate(where)]
    facts = Bench(fixed=True).see(*where, *pods, huge)
    assert [charge.amount for charge in facts["GangAdopted"][0].billing.charges] == [4000]
    assert "StopOrdered" not in facts


def test_pods_with_long_names_are_pinned_in_several_goes():
    bench, huge = Bench(fixed=True), gang("huge", 2000, **STARTED)
    bench.see(*nodes(20, LONGEST_NAME, gpus=100), gang("huge", 2000))
    pods = [pod(huge, str(n).rjust(LONGEST_NAME, "p"), gated=True) for n in range(2000)]
    pinned = set()
    facts = bench.see(huge, *pods)
    while "PodsPinned" in facts:
        pins = facts["PodsPinned"][0].pins
        pinned |= {pin.uid for pin in pins}
        facts = bench.see(*(pod(huge, pin.name, node=pin.node) for pin in pins))
    assert len(pinned) == 2000


def test_a_reason_does_not_list_a_taint_for_every_node():
    tainted = [
        node.model_copy(update={"taints": (Taint(key=node.name, effect="NoSchedule"),)})
        for node in nodes(4000, LONGEST_NAME)
    ]
    [deferred] = Bench(fixed=True).see(*tainted, gang("any", 1))["GangDeferred"]
    assert sum(deferred.reason.shortfalls[0].nodes.values()) == 4000


def preempt(victims, user="someone@example.com"):
    bench = Bench(gpus=victims)
    bench.see(*(gang(f"low-{n}", 1, suspended=False, ready=True) for n in range(victims)))
    return bench.see(gang("urgent", victims, user=user, priority="high"))


def test_800_gangs_are_preempted_in_one_step():
    assert len(preempt(800)["StopOrdered"]) == 800


@pytest.mark.parametrize(
    ("victims", "user", "limit"),
    [(801, "", "more than 800 gangs"), (800, "u" * 1000, "more than 500,000 bytes")],
    ids=["number", "bytes"],
)
def test_a_larger_preemption_stops_nobody_and_names_its_limit(victims, user, limit):
    assert limit in waiting(preempt(victims, user))


def test_a_huge_policy_object_is_refused_and_the_last_good_one_stays():
    def namespace(letter, size):
        return policy(Namespace(name="big", labels={"k": letter * size}))

    bench = Bench()
    assert "PolicyChanged" in bench.see(namespace("a", 299_000))
    assert "PolicyChanged" in bench.see(namespace("b", 299_000))
    facts = bench.see(namespace("c", 900_000))
    assert list(facts) == ["PolicyRefused"]
    assert "the limit is 300,000" in facts["PolicyRefused"][0].problem


def test_defaults_that_swell_a_request_give_a_reason():
    defaults = {f"example.com/device-{n}": "1" for n in range(100)}
    limits = {"limits": [{"type": "Container", "defaultRequest": defaults}]}
    swelling = m.manifest("LimitRange", "wide", metadata={"namespace": "default"}, spec=limits)
    facts = Bench().see(policy_of(swelling), gang("many", 1, sets=300))
    assert "the limit is 150,000" in waiting(facts)
