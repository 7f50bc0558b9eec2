"""Seeded random clusters, judged by oracles that share no code with the package."""

from collections import Counter
from itertools import combinations
from random import Random

import pytest

from gangline_scheduler.capacity.nodes import Misfit, Nodes, Role, Slots, coarse
from gangline_scheduler.capacity.requests import pod_total
from gangline_schemas.matching import Taint, Toleration
from tests.nodes.builders import CORES, GPU, MEMORY, PACK, SPREAD, card, cluster, need, node, pod

SEEDS = range(5)
ROUNDS = 60
NAMES = "abcdef"
GANGS = ["g", "h", "i"]


def any_node(rng, name, **fields):
    return node(
        name,
        rng.choice([0, 4, 8, 8]),
        has={"pods": rng.choice([3, 110])},
        labels={key: rng.choice("xy") for key in ("rack", "row", "kind") if rng.random() < 0.9},
        taints=[Taint(key="t", effect="NoSchedule")] * (rng.random() < 0.15),
        ready=rng.random() < 0.9,
        cordoned=rng.random() < 0.1,
        **fields,
    )


def any_need(rng):
    return need(
        {GPU: rng.choice([0, 1, 1, 2, 4]), "cpu": rng.choice([500, 4000, 12_000])},
        exclusive=rng.random() < 0.2,
        node_selector=rng.choice([{}, {}, {"kind": "x"}]),
        tolerations=rng.choice([[], [Toleration(key="t")]]),
        required_topology=rng.choice([None, None, "rack"]),
        preferred_topology=rng.choice([None, None, "row"]),
    )


def takes(seen, pods, like, count):
    wanted = like.constraints
    used = Counter()
    for amounts in [like.real] * count + [pod_total(p.shape) for p in pods if p.node == seen.name]:
        used.update(amounts | {"pods": 1})
    asked = ["pods", *(name for name, amount in like.real.items() if amount)]
    return (
        seen.ready
        and not seen.cordoned
        and (wanted.tolerations or not seen.taints)
        and all(seen.labels.get(key) == value for key, value in wanted.node_selector.items())
        and all(used[name] <= seen.allocatable.get(name, 0) for name in asked)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_is_placed_exactly_when_it_fits(seed):
    rng = Random(seed)
    for _ in range(ROUNDS):
        seen = {name: any_node(rng, name) for name in NAMES}
        pods = [pod(f"p{i}", rng.choice(NAMES), any_need(rng)) for i in range(rng.randrange(8))]
        nodes, like = cluster(*seen.values(), *pods), any_need(rng)
        key = like.constraints.required_topology
        domains = Counter()
        for each in seen.values():
            held = 0
            while takes(each, pods, like, held + 1):
                held += 1
            domains[each.labels.get(key) if key else "all"] += held
        most = max((held for name, held in domains.items() if name), default=0)
        packing, prefer = rng.choice([PACK, SPREAD]), rng.sample(NAMES, rng.randrange(3))
        misfit = nodes.place("g", like, most + 1, packing, prefer)
        assert misfit.fitting == most
        assert sum(misfit.causes.values()) >= len(seen)
        for count in most, rng.randint(0, most):
            chosen = nodes.place("g", like, count, packing, prefer)
            assert sum(chosen.values()) == count
            assert all(n > 0 and takes(seen[name], pods, like, n) for name, n in chosen.items())
            assert len({seen[name].labels.get(key) for name in chosen}) <= 1
            assert nodes.accepts("g", like, chosen)


def most_pods_on_cards(cards, containers):
    states, held = {tuple((c.slots, c.memory_mib, c.cores) for c in cards)}, 0
    while True:
        for ask in containers:
            after = set()
            for state in states:
                for chosen in combinations(range(len(cards)), ask[GPU]):
                    left = tuple(
                        (s - 1, m - ask[MEMORY], c - ask[CORES]) if i in chosen else (s, m, c)
                        for i, (s, m, c) in enumerate(state)
                    )
                    if min(map(min, left)) >= 0:
                        after.add(left)
            states = after
        if not states:
            return held
        held += 1


@pytest.mark.parametrize("seed", SEEDS)
def test_cards_hold_what_an_exhaustive_search_finds_and_a_plan_uses_them_up(seed):
    rng = Random(seed)
    for _ in range(ROUNDS):
        sizes = [(rng.choice([8, 16, 24]), rng.randint(1, 5)) for _ in range(rng.randint(1, 3))]
        cards = [card(f"GPU-{i}", *size) for i, size in enumerate(sizes)]
        containers = [
            {GPU: rng.choice([1, 1, 2]), MEMORY: rng.randint(1, 12), CORES: rng.randint(5, 60)}
            for _ in range(rng.randint(1, 2))
        ]
        nodes, like = cluster(node("n", 99, cards=cards)), need(*containers)
        most = most_pods_on_cards(cards, containers)
        assert nodes.place("g", like, 50, PACK).fitting == most
        nodes.set_plan("g", [Slots(Role("main"), like, {"n": most})])
        assert isinstance(nodes.place("h", like, 1, PACK), Misfit)


def any_update(rng, needs):
    """What it is about, and the call that makes it."""
    name, uid, gang = rng.choice(NAMES), f"p{rng.randrange(12)}", rng.choice(GANGS)
    key = gang + rng.choice(["", "", ":reserved"])
    cards = rng.choice([None, None, [card("GPU-a"), card("GPU-b")]])
    member, gone_by_ms = rng.choice([None, gang]), rng.choice([None, None, 1])
    seen = pod(uid, name, rng.choice(needs), member, gone_by_ms=gone_by_ms)
    slots = Slots(Role("main"), rng.choice(needs), Counter(rng.choices(NAMES, k=3)))
    return rng.choice(
        [
            *[(name, "set_node", any_node(rng, name, cards=cards))] * 4,
            *[(uid, "set_pod", seen)] * 4,
            (name, "drop_node", name),
            (uid, "drop_pod", uid),
            (("plan", key), "set_plan", key, rng.choice([[], [slots]])),
            (("hidden", gang), rng.choice(["hide", "show", "show"]), gang),
        ]
    )


def answers(nodes, needs):
    places = [nodes.place(gang, like, n, PACK) for gang in "gz" for like in needs for n in (3, 99)]
    return repr([places, nodes.overlap(needs[0], needs[-1]), nodes.count({"kind": "x"})])


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_depend_on_the_contents_and_not_on_how_they_came(seed):
    rng = Random(seed)
    needs = [any_need(rng), any_need(rng), need({GPU: 1, MEMORY: 9000}), need({GPU: 1})]
    lived, latest = Nodes(), {}
    for _ in range(ROUNDS):
        for _ in range(rng.randint(1, 5)):
            subject, method, *arguments = any_update(rng, needs)
            getattr(lived, method)(*arguments)
            latest[subject] = method, arguments
        rebuilt = Nodes()
        for method, arguments in rng.sample(list(latest.values()), len(latest)):
            getattr(rebuilt, method)(*arguments)
        assert answers(lived, needs) == answers(rebuilt, needs)
        assert lived.report() == rebuilt.report()


@pytest.mark.parametrize("seed", SEEDS)
def test_an_update_that_makes_room_says_so(seed):
    rng = Random(seed)
    needs, nodes = (
        [need({GPU: 1}), need({GPU: 2, "cpu": 9000}), need({GPU: 1, MEMORY: 9000})],
        Nodes(),
    )

    def room():
        return [nodes.place("z", like, 99, PACK).fitting for like in needs[:2]]

    for _ in range(ROUNDS * 5):
        _, method, *arguments = any_update(rng, needs)
        before = room()
        if getattr(nodes, method)(*arguments) is False:
            assert all(now <= was for now, was in zip(room(), before, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("packing", [PACK, SPREAD])
def test_a_shortlist_changes_no_fit_and_depends_on_no_cache(seed, packing, monkeypatch):
    monkeypatch.setattr(coarse, "_FEW_GROUPS", 2)
    monkeypatch.setattr(coarse, "_SHORTLIST", 1)
    rng = Random(seed)
    seen, pods = [any_node(rng, f"n{n}") for n in range(30)], {}
    nodes = cluster(*seen)
    for number in range(ROUNDS):
        pods[f"p{number}"] = pod(f"p{number}", rng.choice(seen).name, any_need(rng))
        nodes.set_pod(pods[f"p{number}"])
        if rng.random() < 0.3:
            nodes.drop_pod(pods.pop(rng.choice(sorted(pods))).uid)
        like = need({GPU: rng.choice([0, 1, 2, 4]), "cpu": rng.randrange(500, 20_000)})
        count = rng.choice([1, 3, 20, 60])
        found = nodes.place("g", like, count, packing, words=False)
        assert found == cluster(*seen, *pods.values()).place("g", like, count, packing, words=False)
        most = {
            each.name: sum(takes(each, pods.values(), like, n + 1) for n in range(count))
            for each in seen
        }
        if isinstance(found, Misfit):
            assert found.fitting == sum(most.values()) < count
        else:
            assert sum(found.values()) == count
            assert all(n <= most[name] for name, n in found.items())


def test_the_fullest_node_is_found_among_many_that_all_differ():
    seen = [node(f"n{n:03}", has={"cpu": 32_000 + n}) for n in range(300)]
    nodes = cluster(*seen, pod("p", "n250", need({GPU: 6})))
    assert nodes.place("g", need({GPU: 1}), 2, PACK) == {"n250": 2}
    assert "n250" not in nodes.place("g", need({GPU: 1}), 100, SPREAD)
