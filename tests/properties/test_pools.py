"""The invariants of machine pools, over random partitions and rules."""

from collections import Counter
from itertools import compress
from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas import keys
from gangline_sim import loop
from tests.properties.random_worlds import play, slow_to_stop
from tests.support import scenario_manifests as build

TYPES = ("job", "service", "workspace")


@pytest.mark.parametrize("seed", range(40))
def test_partitions_hold_machines_have_one_gang_and_evictions_end(seed):
    rng = Random(seed)
    partitions = [random_partition(rng, f"part{n}") for n in range(rng.randint(1, 3))]

    def new_job(name):
        spans = {keys.FLAVOR_ORDER: "pool,spot"} if rng.random() < 0.3 else {}
        return build.job(
            name,
            "q",
            pods=rng.randint(1, 3),
            gpus=rng.choice([4, 8, 8]),
            labels={keys.WORKLOAD_TYPE: rng.choice(TYPES)},
            annotations=spans | ({keys.REPLACE_AFTER: "20s"} if rng.random() < 0.5 else {}),
            **slow_to_stop(rng),
        )

    loop.run(
        play(rng, policy(partitions, spot_gpus=rng.choice([0, 8])), new_job, Checker(partitions))
    )


@pytest.mark.parametrize("seed", range(30))
def test_queues_preempt_in_a_pool_only_among_equals_or_below_and_evictions_end(seed):
    rng = Random(seed)
    partitions = [random_partition(rng, f"part{n}") for n in range(rng.randint(1, 3))]
    preemption = {"cohortName": "c", "within": "LowerPriority", "reclaim": "Any"}
    queues = [
        manifest
        for name in "ab"
        for manifest in (
            build.cluster_queue(
                name, flavors={"pool": {"gpus": rng.choice([8, 24])}}, **preemption
            ),
            build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
        )
    ]

    def new_job(name):
        return build.job(
            name,
            rng.choice("ab"),
            pods=rng.randint(1, 3),
            gpus=8,
            priority=rng.randrange(4),
            type=rng.choice(TYPES),
            **slow_to_stop(rng),
        )

    loop.run(play(rng, policy(partitions, 0) + queues, new_job, Checker(partitions)))


def random_partition(rng, name):
    rules = [
        {"selector": f"workload-type={kind}", "priority": rng.randrange(4)}
        | ({"quota": rng.randrange(3)} if rng.random() < 0.3 else {})
        for kind in rng.sample(TYPES, rng.randint(1, 3))
    ]
    return {"name": name, "size": rng.randint(1, 3), "rules": rules}


def policy(partitions, spot_gpus):
    machines = sum(partition["size"] for partition in partitions)
    machine_type = {"name": "gpu8", "flavor": "pool", "partitions": partitions}
    return [
        build.configuration(),
        *(build.flavor(tier, nodeLabels={"tier": tier}) for tier in ("pool", "spot")),
        *(build.node(f"m{n}", {"tier": "pool"}, gpus=8) for n in range(machines)),
        *(build.node(f"s{n}", {"tier": "spot"}, gpus=8) for n in range(2)),
        build.manifest("MachinePool", "reserved", spec={"machineTypes": [machine_type]}),
        build.cluster_queue("q", flavors={"pool": {"gpus": 100}, "spot": {"gpus": spot_gpus}}),
        build.manifest("LocalQueue", "q", spec={"clusterQueue": "q"}),
    ]


class Checker:
    def __init__(self, partitions):
        self.partitions = {partition["name"]: partition for partition in partitions}
        self.types = {}
        self.machines = {}

    def rule(self, gang, partition):
        rules = self.partitions[partition]["rules"]
        selector = f"workload-type={self.types[gang]}"
        return next((rule for rule in rules if rule["selector"] == selector), {"priority": 0})

    def after_step(self, step):
        for fact in step.facts:
            match fact:
                case f.GangQueued():
                    self.types[fact.gang] = fact.request.spec.options.workload_type
                case f.GangAdmitted():
                    self.hold(fact.gang, fact.grant.slices)
                case f.GangReshaped():
                    self.hold(fact.gang, fact.slices)
                case f.GangReleased():
                    del self.machines[fact.gang]
                case f.StopOrdered() if fact.cause.by:
                    self.check_victim(fact.gang, fact.cause.by)
                case f.StopProposed() | f.ReservationDropped():
                    raise AssertionError(f"{fact.type} for {fact.ref}")

    def check_victim(self, victim, by):
        ranks = [
            (self.rule(victim, part)["priority"], self.rule(by.gang, part))
            for part in self.machines[victim].values()
        ]
        if by.basis == "InMachinePool":
            assert any(theirs < ours["priority"] for theirs, ours in ranks)
        else:
            is_open = (ours["priority"] and ours.get("quota") != 0 for _, ours in ranks)
            assert all(t <= ours["priority"] for t, ours in compress(ranks, is_open))

    def hold(self, gang, slices):
        places = [piece.placement for piece in slices if piece.placement]
        self.machines[gang] = {node: p.machine.partition for p in places for node in p.nodes}
        held = [(owner, *each) for owner, own in self.machines.items() for each in own.items()]
        assert len({node for _, node, _ in held}) == len(held), "a machine has two gangs"
        for part, count in Counter(part for *_, part in held).items():
            assert count <= self.partitions[part]["size"]
        for owner, _, part in held:
            rule = self.rule(owner, part)
            under_it = sum(p == part and self.rule(o, p) is rule for o, _, p in held)
            assert rule["priority"] > 0 and under_it <= rule.get("quota", under_it)

    def at_rest(self, ledger):
        assert {gang.phase for gang in ledger.gangs.values()} <= {Phase.WAITING, Phase.RUNNING}
        assert not any(gang.reservation for gang in ledger.gangs.values())
