"""Small random topologies, judged by a search of every way to put the pods on the nodes."""

from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest

from gangline_scheduler.capacity.nodes import Misfit, Role, Scope, Slots
from gangline_scheduler.capacity.nodes.leaders import place_workers
from gangline_scheduler.lifecycle.ranks import SliceFiller
from gangline_schemas.gangs import SliceLayer
from tests.nodes.builders import GPU, PACK, SPREAD, cluster, need, node, pod

SEEDS = range(4)
ROUNDS = 150
LEVELS = ("block", "rack", "kubernetes.io/hostname")


def any_nodes(rng):
    """By name, each one's path and its free GPUs. Racks of one name are in both blocks."""
    names = [f"n{i}" for i in range(rng.randint(1, 7))]
    return {name: ((rng.choice("ab"), rng.choice("xy"), name), rng.randint(0, 5)) for name in names}


def built(world):
    labelled = ((dict(zip(LEVELS, path, strict=True)), n) for path, n in world.values())
    return cluster(*(node(labels[LEVELS[-1]], n, labels=labels) for labels, n in labelled))


def any_layers(rng):
    depths, size, layers = sorted(rng.sample(range(3), rng.randint(0, 3)), reverse=True), 1, []
    for depth in depths:
        size *= rng.choice([1, 2, 2, 3])
        layers.insert(0, SliceLayer(level=LEVELS[depth], size=size))
    return tuple(layers)


def wanting(gpus, **constraints):
    return replace(need({GPU: gpus}, **constraints), levels=LEVELS)


def runs_of(like):
    """Each rule as a depth, and the length of the runs of ranks that must share a domain there."""
    wanted = like.constraints
    rules = [(LEVELS.index(each.level) + 1, each.size) for each in wanted.slice_layers or ()]
    if wanted.required_topology:
        rules.append((LEVELS.index(wanted.required_topology) + 1, 99))
    return rules


def can_place(world, sizes, rules, fixed=None):
    """Whether pods of these sizes, one for each rank, have nodes. Some may have theirs already."""
    names, fixed = sorted(world), fixed or {}

    @cache
    def search(rank, free, last):
        if rank == len(sizes):
            return True
        for i, name in enumerate(names):
            path = world[name][0]
            together = all(rank % run == 0 or path[:d] == last[:d] for d, run in rules)
            if together and fixed.get(rank, name) == name and free[i] >= sizes[rank]:
                left = (*free[:i], free[i] - sizes[rank], *free[i + 1 :])
                if search(rank + 1, left, path):
                    return True
        return False

    return search(0, tuple(world[name][1] for name in names), ())


def narrowest(world, sizes, rules, level):
    """The depth to which a preferred level must widen."""
    depths = range(LEVELS.index(level) + 1, -1, -1)
    return next(depth for depth in depths if can_place(world, sizes, [*rules, (depth, 99)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_is_placed_exactly_when_a_search_can_and_as_narrowly(seed):
    rng, outcomes = Random(seed), Counter()
    for _ in range(ROUNDS):
        world, gpus, count = any_nodes(rng), rng.choice([1, 1, 2]), rng.randint(1, 9)
        mode = rng.choice(["required_topology", "preferred_topology", "unconstrained_topology"])
        level = True if mode == "unconstrained_topology" else rng.choice([*LEVELS, None])
        like = wanting(gpus, slice_layers=any_layers(rng) or None, **{mode: level})
        nodes, rules, sizes = built(world), runs_of(like), [gpus] * count
        found = nodes.place("g", like, count, rng.choice([PACK, SPREAD]))
        outcomes[type(found)] += 1
        if isinstance(found, Misfit):
            assert can_place(world, sizes[: found.fitting], rules)
            assert not can_place(world, sizes[: found.fitting + 1], rules)
            continue
        if mode == "preferred_topology" and level:
            rules.append((narrowest(world, sizes, rules, level), 99))
        ranks = dict(enumerate(nodes.in_rank_order(like, found)))
        assert len(ranks) == count
        assert can_place(world, sizes, rules, ranks)
    assert min(outcomes[dict], outcomes[Misfit]) > ROUNDS // 5


@pytest.mark.parametrize("seed", SEEDS)
def test_a_leader_and_its_workers_are_placed_exactly_when_a_search_can(seed):
    rng = Random(seed)
    for _ in range(ROUNDS):
        world, count, level = any_nodes(rng), rng.randint(1, 5), rng.choice(LEVELS)
        asked = {rng.choice(["required_topology", "preferred_topology"]): level}
        workers, leader = (wanting(rng.randint(1, 3), **asked) for _ in range(2))
        nodes, rules = built(world), runs_of(workers)
        sizes = [leader.real[GPU], *[workers.real[GPU]] * count]
        found = place_workers(nodes, "g", workers, count, leader, PACK)
        assert isinstance(found, dict) == can_place(world, sizes, rules)
        if isinstance(found, dict):
            nodes.set_plan("g:workers", [Slots(Role("workers"), workers, found)])
            [seat] = nodes.place("g", leader, 1, PACK, scope=Scope(near=found))
            rules.append((narrowest(world, sizes, rules, level), 99))
            assert can_place(
                world, sizes, rules, dict(enumerate([seat, *Counter(found).elements()]))
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_pods_of_failed_nodes_are_placed_again_exactly_when_a_search_can(seed):
    rng, outcomes = Random(seed), Counter()
    for _ in range(ROUNDS * 2):
        world, layers = any_nodes(rng), any_layers(rng)
        like = wanting(1, slice_layers=layers, required_topology=rng.choice(["block", None]))
        nodes, count = built(world), layers[0].size * rng.randint(1, 3) if layers else 0
        if not 0 < count < 10 or isinstance(found := nodes.place("g", like, count, PACK), Misfit):
            continue
        failed = rng.sample(sorted(found), min(len(found), rng.randint(1, 2)))
        peers = {r: n for r, n in enumerate(nodes.in_rank_order(like, found)) if n not in failed}
        for name in failed:
            nodes.drop_node(name)
            del world[name]
        for rank, name in peers.items():
            nodes.set_pod(pod(f"p{rank}", name, like, "g"))
        lost = [rank for rank in range(count) if rank not in peers]
        filler = SliceFiller(nodes, "g", like, count, PACK)
        moved = filler.fill(peers, lost, (), Scope(near=set(peers.values())))
        outcomes[moved is None] += 1
        assert (moved is not None) == can_place(world, [1] * count, runs_of(like), peers)
        assert moved is None or can_place(world, [1] * count, runs_of(like), peers | moved)
    assert min(outcomes[True], outcomes[False]) > 10
