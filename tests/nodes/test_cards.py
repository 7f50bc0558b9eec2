from dataclasses import replace

import pytest

from gangline_scheduler.capacity.nodes import Misfit, Role, Slots
from gangline_schemas.gangs import Container, PodShape
from gangline_schemas.inputs import CardUse
from gangline_workloads.hami import ALLOCATED_CARDS, cards_of
from tests.nodes.builders import CORES, GPU, MEMORY, PACK, card, cluster, need, node, pod


def two_cards(*pods, **fields):
    return cluster(node("n", 20, cards=[card("GPU-a"), card("GPU-b")], **fields), *pods)


def fitting(nodes, like):
    return nodes.place("g", like, 99, PACK).fitting


@pytest.mark.parametrize("count_name", [GPU, "nvidia.com/gpualloc"])
def test_the_one_card_gang_is_told_that_the_card_holds_one_of_its_three_pods(count_name):
    nodes = cluster(node("n", 0, has={count_name: 10}, cards=[card("GPU-a")]))
    share = need({count_name: 1, CORES: 80, MEMORY: 4096})
    misfit = Misfit(1, {f"Insufficient {CORES}": 1}, "card GPU-a holds 1 of the 3 pods")
    assert nodes.place("g", share, 3, PACK) == misfit


def test_r22_a_two_card_container_takes_its_share_of_two_distinct_cards():
    both = need({GPU: 2, CORES: 20, MEMORY: 2048})
    nodes = two_cards()
    nodes.set_plan("g", [Slots(Role("main"), both, nodes.place("g", both, 1, PACK))])
    assert [use[1:] for use in nodes.report()[0].cards] == [(1, 2048, 20)] * 2
    one_card = cluster(node("n", 20, cards=[card("GPU-a"), card("GPU-b", healthy=False)]))
    assert one_card.place("g", both, 1, PACK).causes == {"node(s) had too few healthy cards": 1}


@pytest.mark.parametrize(
    ("containers", "held"),
    [
        ([{GPU: 1}], 2),
        ([{GPU: 1, MEMORY: 13_000}], 2),
        ([{MEMORY: 13_000}], 2),
        ([{GPU: 1, MEMORY: 1}], 20),
        ([{GPU: 1, "nvidia.com/gpumem-percentage": 30}], 6),
        ([{GPU: 1, MEMORY: 8000}] * 2, 3),
        ([{GPU: 1, MEMORY: 6000}, {GPU: 1, MEMORY: 18_000}], 2),
        ([{"cpu": 1000}], 32),
        ([{GPU: 1, MEMORY: 12_000, "nvidia.com/priority": 1}], 4),
    ],
)
def test_two_cards_hold_what_fits_on_each(containers, held):
    assert fitting(two_cards(), need(*containers)) == held


def test_assigned_cards_count_where_they_are_and_unassigned_ones_where_they_fit():
    half = need({GPU: 1, MEMORY: 12_000})
    on_b = [CardUse(card="GPU-b", memory_mib=12_000, cores=0)]
    assert fitting(two_cards(*(pod(p, "n", half, cards=on_b) for p in "pq")), need()) == 1
    assert fitting(two_cards(*(pod(p, "n", half) for p in "pq")), need()) == 0
    assert fitting(two_cards(*(pod(p, "n", half) for p in "pq")), half) == 2


def test_all_cores_need_an_unused_card_and_no_cores_need_some_left():
    uses = [
        CardUse(card="GPU-a", memory_mib=1, cores=0),
        CardUse(card="GPU-b", memory_mib=1, cores=100),
    ]
    nodes = two_cards(pod("p", "n", cards=uses))
    assert fitting(nodes, need({GPU: 1, CORES: 100, MEMORY: 1})) == 0
    assert fitting(nodes, need({GPU: 1, MEMORY: 1})) == 9


def test_per_card_resources_count_in_allocatable_when_advertised_or_there_are_no_cards():
    share = need({GPU: 1, MEMORY: 1000})
    assert fitting(two_cards(has={MEMORY: 3000}), share) == 3
    assert cluster(node("n")).place("g", share, 1, PACK).causes == {f"Insufficient {MEMORY}": 1}


def test_unreadable_cards_are_set_aside_with_their_reason_and_nothing_else_stops():
    nodes = cluster(node("n", cards=[], problem="its card annotation is not JSON"))
    assert nodes.place("g", need(), 1, PACK).detail == "node n: its card annotation is not JSON"
    assert nodes.place("g", need({"cpu": 1}), 1, PACK) == {"n": 1}


def test_a_count_alone_takes_all_cores_so_nobody_joins_it():
    nodes = two_cards()
    nodes.set_plan("g", [Slots(Role("main"), need(), {"n": 1})])
    assert sorted(use[1:] for use in nodes.report()[0].cards) == [(0, 0, 0), (1, 24_000, 100)]


@pytest.mark.parametrize(("init_mib", "main_mib", "held"), [(12, 6, 4), (6, 8, 6), (12, 0, 4)])
def test_a_planned_pod_takes_the_peak_of_its_init_containers(init_mib, main_mib, held):
    init = Container(role="init", limits={GPU: 1, MEMORY: init_mib * 1000})
    main = Container(limits={GPU: 1, MEMORY: main_mib * 1000} if main_mib else {})
    like = replace(need(), shape=PodShape(containers=(init, init, main)))
    assert fitting(two_cards(), like) == held


@pytest.mark.parametrize(
    ("annotation", "exit_code", "held"),
    [
        ("a,T,9000,10:;a,T,7000,50:;a,T,2000,20:;", None, {"a": (9000, 50)}),
        ("a,T,9000,10:;b,T,7000,50:;a,T,2000,20:;", 1, {"a": (9000, 20), "b": (7000, 50)}),
        ("a,T,9000,10:;b,T,7000,50:;a,T,2000,20:;", 0, {"a": (2000, 20)}),
        ("a,T,9000,10:;;;", 0, {}),
        ("a,T,2000,20:;", None, {"a": (2000, 20)}),
    ],
)
def test_a_pod_holds_the_peak_of_its_init_containers_until_they_end(annotation, exit_code, held):
    state = {} if exit_code is None else {"terminated": {"exitCode": exit_code}}
    live = {
        "metadata": {"annotations": {ALLOCATED_CARDS: annotation}},
        "spec": {"initContainers": [{}, {}], "containers": [{}]},
        "status": {"initContainerStatuses": [{"state": state}] * 2},
    }
    uses = cards_of(live)
    assert [(use.card, (use.memory_mib, use.cores)) for use in uses] == [*held.items()]
