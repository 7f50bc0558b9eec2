from gangline_scheduler.capacity.nodes import Role, Slots
from tests.nodes.builders import GPU, PACK, SPREAD, cluster, free_gpus, need, node, pod


def planned(key="g", like=None, **counts):
    nodes = cluster(node("a"), node("b"))
    nodes.set_plan(key, [Slots(Role("main"), like or need(), counts)])
    return nodes


def test_a_slot_counts_once_while_its_pod_comes_and_goes():
    nodes = planned(a=2)
    assert free_gpus(nodes) == [6, 8]
    for step in pod("p", None, gang="g", pinned_to="a"), pod("p", "a", gang="g"):
        assert not nodes.set_pod(step)
        assert free_gpus(nodes) == [6, 8]
    nodes.set_pod(pod("p", "a", gang="g", gone_by_ms=1))
    assert free_gpus(nodes) == [5, 8]
    assert nodes.drop_pod("p")
    assert free_gpus(nodes) == [6, 8]
    nodes.set_plan("g", [])
    assert free_gpus(nodes) == [8, 8]


def test_a_pod_that_lands_elsewhere_frees_a_slot():
    nodes = planned(a=2)
    assert nodes.set_pod(pod("p", "b", gang="g"))
    assert free_gpus(nodes) == [7, 7]


def test_after_a_stray_a_pod_on_a_planned_node_can_free_another_node():
    nodes = planned(a=1, b=1)
    nodes.set_pod(pod("p", "c", gang="g"))
    assert free_gpus(nodes) == [7, 8]
    assert nodes.set_pod(pod("q", "b", gang="g"))
    assert free_gpus(nodes) == [8, 7]


def test_other_pod_sets_fill_no_slot_and_nothing_fills_a_reservation():
    for key, pod_set in ("g", "other"), ("g:reserved", "main"):
        nodes = planned(key, a=2)
        nodes.set_pod(pod("p", "a", gang="g", pod_set=pod_set))
        assert free_gpus(nodes) == [5, 8]


def test_a_pod_on_another_flavor_of_a_spanning_gang_frees_no_slot():
    nodes = cluster(node("a"), node("b"))
    nodes.set_plan("g", [Slots(Role("main", "reserved"), need(), {"a": 2})])
    assert not nodes.set_pod(pod("p", "b", gang="g", span="spot"))
    assert free_gpus(nodes) == [6, 7]
    nodes.set_pod(pod("q", "a", gang="g", span="reserved"))
    assert free_gpus(nodes) == [6, 7]


def test_hiding_a_victim_leaves_its_reservation_and_can_be_undone():
    nodes = planned(a=8)
    nodes.set_plan("g:reserved", [Slots(Role("main"), need(), {"b": 1})])
    nodes.set_pod(pod("p", "a", gang="g"))
    nodes.hide("g")
    assert free_gpus(nodes) == [8, 7]
    assert nodes.accepts("h", need(), {"a": 8})
    nodes.show("g")
    assert not nodes.accepts("h", need(), {"a": 1})


def test_a_machine_is_closed_to_all_but_its_gang_even_once_its_slots_are_filled():
    machine = need(exclusive=True)
    nodes = planned(like=machine, b=1)
    nodes.set_pod(pod("p", "b", gang="g"))
    assert nodes.place("h", need(), 9, PACK).causes["node(s) were held by another gang"] == 1
    assert nodes.place("g", machine, 7, PACK) == {"b": 7}


def test_an_exclusive_need_shares_with_daemons_but_not_with_gangs():
    daemons = pod("d", "b"), pod("e", "b", gang="foreign", attempt=None)
    nodes = cluster(node("a"), node("b"), pod("p", "a", gang="other"), *daemons)
    assert nodes.place("g", need(exclusive=True), 6, PACK) == {"b": 6}
    assert nodes.place("g", need(exclusive=True), 7, PACK).fitting == 6


def test_an_exclusive_need_takes_the_fewest_and_then_the_smallest_machines():
    nodes = cluster(node("a", 2), node("b", 4), node("c"), node("d"))
    assert nodes.place("g", need(exclusive=True), 11, SPREAD) == {"b": 3, "c": 8}


def test_the_report_names_who_holds_what():
    nodes = planned(a=2)
    nodes.set_pod(pod("p", "a"))
    report = nodes.report()[0]
    assert report.requested == {GPU: 3, "pods": 3}
    assert report.holders == {"g": {GPU: 2, "pods": 2}, "ns/p": {GPU: 1, "pods": 1}}
