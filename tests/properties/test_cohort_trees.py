"""The invariants over random cohort trees, checked by independent arithmetic."""

from collections import Counter
from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_sim import loop
from tests.properties.random_worlds import play, slow_to_stop
from tests.support import scenario_manifests as build

FLAVORS = ("one", "two")


@pytest.mark.parametrize("seed", range(60))
def test_limits_hold_preemptors_start_and_the_system_comes_to_rest(seed):
    rng = Random(seed)
    tree, policy = random_tree(rng)
    queues = [name for name in tree if name.startswith("q")]

    def new_job(name):
        size = {"pods": rng.randint(1, 3), "gpus": rng.randint(1, 3)}
        return build.job(
            name, rng.choice(queues), priority=rng.randrange(4), **size, **slow_to_stop(rng)
        )

    loop.run(play(rng, policy, new_job, Checker(tree)))


def random_tree(rng):
    """By name: the parent, the quota of each flavor, and whether it is StrictFIFO."""
    tree, policy = {}, [build.flavor(name) for name in FLAVORS]
    for number in range(rng.randint(1, 4)):
        parent = rng.choice(list(tree)) if tree else None
        tree[name := f"c{number}"] = parent, random_quotas(rng, parent, [0, 0, 2, 4]), False
        spec = {"parentName": parent} if parent else {}
        policy.append(build.cohort(name, flavors=as_spec(tree[name][1]), **spec))
    cohorts = list(tree)
    for number in range(rng.randint(2, 5)):
        parent, strict = rng.choice(cohorts), rng.random() < 0.3
        tree[name := f"q{number}"] = parent, random_quotas(rng, parent, [0, 2, 4, 6]), strict
        fields = random_policies(rng) | {"flavors": as_spec(tree[name][1]), "cohortName": parent}
        strategy = "StrictFIFO" if strict else "BestEffortFIFO"
        policy.append(build.cluster_queue(name, queueingStrategy=strategy, **fields))
        policy.append(build.manifest("LocalQueue", name, spec={"clusterQueue": name}))
    fair = {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
    settings = {"fairSharing": fair} if rng.random() < 0.4 else {}
    return tree, [build.configuration(**settings), *policy]


def random_quotas(rng, parent, sizes):
    quotas = {}
    for flavor in FLAVORS:
        quota = quotas[flavor] = {"nominalQuota": rng.choice(sizes)}
        if parent and rng.random() < 0.3:
            quota["borrowingLimit"] = rng.randint(0, 4)
        if parent and rng.random() < 0.3:
            quota["lendingLimit"] = rng.randint(0, quota["nominalQuota"])
    return quotas


def as_spec(quotas):
    return {flavor: {"gpus": quota} for flavor, quota in quotas.items()}


def random_policies(rng):
    fields = {
        "within": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "reclaim": rng.choice(["Never", "LowerPriority", "Any"]),
        "flavorFungibility": {
            key: rng.choice(["MayStopSearch", "TryNextFlavor"])
            for key in ("whenCanBorrow", "whenCanPreempt")
        },
        "fairSharing": {"weight": rng.choice([1, 1, 2, 3])},
    }
    if fields["reclaim"] != "Never" and rng.random() < 0.4:
        fields["borrowWithin"] = {"policy": "LowerPriority"}
    return fields


class Checker:
    def __init__(self, tree):
        self.tree = tree
        self.used = Counter()
        self.asked = {}
        self.owed = set()

    def after_step(self, step):
        for fact in step.facts:
            if billing := getattr(fact, "billing", None):
                for charge in billing.charges:
                    self.used[billing.cluster_queue, charge.flavor] += charge.amount
                assert min(self.used.values(), default=0) >= 0, "quota was returned twice"
                assert self.within_limits(self.used), fact
            match fact:
                case f.GangQueued():
                    self.asked[fact.gang] = fact.request.demands[0].count
                case f.GangAdmitted():
                    assert sum(piece.count for piece in fact.grant.slices) == self.asked[fact.gang]
                    self.owed.discard(fact.gang)
                case f.GangEnded():
                    self.owed.discard(fact.gang)
                case f.CapacityReserved():
                    self.owed.add(fact.gang)
                case f.ReservationDropped():
                    raise AssertionError(f"{fact.ref} lost what was reserved for it")

    def at_rest(self, ledger):
        assert not self.owed, "gangs were evicted for a preemptor that never started"
        assert {gang.phase for gang in ledger.gangs.values()} <= {Phase.WAITING, Phase.RUNNING}
        waiting = [gang for gang in ledger.gangs.values() if gang.phase is Phase.WAITING]
        assert all(gang.reason for gang in waiting)
        if any(self.tree[gang.cluster_queue][2] for gang in waiting):
            return  # A StrictFIFO head may hold others back.
        for gang in waiting:
            (demand,) = gang.request.demands
            for flavor in FLAVORS:
                more = Counter(
                    {(gang.cluster_queue, flavor): demand.count * demand.real[build.GPU]}
                )
                assert not self.within_limits(self.used + more), f"{gang.ref} fits, but waits"

    def within_limits(self, used):
        return all(self.balance("c0", flavor, used) >= 0 for flavor in FLAVORS)

    def balance(self, name, flavor, used):
        """What a subtree offers its parent, or when negative, takes from it."""
        quota = self.tree[name][1][flavor]
        children = [child for child, (parent, *_) in self.tree.items() if parent == name]
        spare = quota["nominalQuota"] - used[name, flavor]
        spare += sum(self.balance(child, flavor, used) for child in children)
        if -spare > quota.get("borrowingLimit", float("inf")):
            return float("-inf")
        return min(spare, quota.get("lendingLimit", spare))
