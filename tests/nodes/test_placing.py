import pytest

from gangline_scheduler.capacity.nodes import Misfit
from gangline_schemas.matching import NodeTerm, Requirement, Taint, Toleration
from gangline_schemas.policy import Packing
from tests.nodes.builders import GPU, PACK, SPREAD, cluster, need, node, pod


def racks(**sizes):
    return [
        node(f"{rack}{i}", labels={"rack": rack}) for rack, n in sizes.items() for i in range(n)
    ]


def test_four_one_gpu_pods_use_one_node_or_all_four_by_strategy():
    nodes = cluster(*map(node, "dcba"))
    assert nodes.place("g", need(), 4, PACK) == {"a": 4}
    assert nodes.place("g", need(), 4, SPREAD) == dict.fromkeys("abcd", 1)


def test_gpus_outweigh_processors_unless_the_weights_say_otherwise():
    busy = pod("p", "a", need({"cpu": 24_000})), pod("q", "b", need({GPU: 2}))
    nodes = cluster(node("a"), node("b"), *busy)
    assert nodes.place("g", need(), 1, PACK) == {"b": 1}
    assert nodes.place("g", need(), 1, Packing(weights={"cpu": 50})) == {"a": 1}


@pytest.mark.parametrize("packing", [PACK, SPREAD])
def test_a_pod_with_no_gpu_keeps_off_gpu_nodes_while_it_can(packing):
    nodes = cluster(node("a"), node("b", 0), pod("p", "a", need({GPU: 4, "cpu": 8000})))
    assert nodes.place("g", need({"cpu": 16_000}), 2, packing) == {"b": 2}
    assert nodes.place("g", need({"cpu": 16_000}), 3, packing) == {"a": 1, "b": 2}


def test_preferred_nodes_come_first():
    nodes = cluster(*map(node, "abc"), pod("p", "a"))
    assert nodes.place("g", need(), 9, PACK, prefer=["c", "gone"]) == {"a": 1, "c": 8}


def test_a_misfit_counts_nodes_by_cause():
    nodes = cluster(
        node("a", 2),
        node("b", 0),
        node("c", cordoned=True),
        node("d", ready=False),
        node("e", taints=[Taint(key="k", value="v", effect="NoSchedule")]),
        node("f", has={"pods": 1}),
    )
    causes = {
        "Insufficient nvidia.com/gpu": 2,
        "Too many pods": 1,
        "node(s) had untolerated taint {k: v}": 1,
        "node(s) were not ready": 1,
        "node(s) were unschedulable": 1,
    }
    assert nodes.place("g", need(), 4, PACK) == Misfit(3, causes, None)
    assert nodes.place("g", need(tolerations=[Toleration(operator="Exists")]), 20, PACK)[0] == 19


def term(operator, *values):
    return NodeTerm(labels=[Requirement(key="mem", operator=operator, values=values)])


NAMED_C = NodeTerm(fields=[Requirement(key="metadata.name", operator="In", values=["c"])])


@pytest.mark.parametrize(
    ("constraints", "allowed"),
    [
        ({"node_selector": {"mem": "40"}}, "a"),
        ({"node_name": "b"}, "b"),
        ({"affinity": [term("In", "40", "80")]}, "ab"),
        ({"affinity": [term("NotIn", "40")]}, "bc"),
        ({"affinity": [term("Exists")]}, "ab"),
        ({"affinity": [term("DoesNotExist")]}, "c"),
        ({"affinity": [term("Gt", "40")]}, "b"),
        ({"affinity": [term("Lt", "80"), NAMED_C]}, "ac"),
        ({"affinity": [NodeTerm(), NAMED_C]}, "c"),
    ],
)
def test_pods_go_only_where_their_constraints_allow(constraints, allowed):
    nodes = cluster(node("a", labels={"mem": "40"}), node("b", labels={"mem": "80"}), node("c"))
    whole = need({GPU: 8}, **constraints)
    assert nodes.place("g", whole, len(allowed), PACK) == dict.fromkeys(allowed, 1)
    assert nodes.place("g", whole, 4, PACK).fitting == len(allowed)


def test_any_resource_name_works_and_a_request_for_none_is_free():
    nodes = cluster(node("a"), node("b", has={"amd.com/gpu": 2}))
    assert nodes.place("g", need({"amd.com/gpu": 1, "x.io/y": 0}), 2, PACK) == {"b": 2}


def test_a_required_topology_takes_the_tightest_domain_or_names_the_largest():
    nodes = cluster(*racks(a=4, b=2, c=1), node("bare"))
    whole = need({GPU: 8}, required_topology="rack")
    assert nodes.place("g", whole, 2, PACK) == {"b0": 1, "b1": 1}
    assert not nodes.accepts("g", whole, {"a0": 1, "b0": 1})
    misfit = nodes.place("g", whole, 5, PACK)
    assert (misfit.fitting, misfit.detail) == (4, "the largest rack, a, holds 4 of the 5 pods")


def test_a_replacement_stays_in_its_gangs_required_domain():
    whole = need({GPU: 8}, required_topology="rack")
    nodes = cluster(*racks(a=3, b=1), pod("p", "a0", whole, "g"))
    assert nodes.place("g", whole, 1, PACK) == {"a1": 1}
    nodes.drop_node("a1")
    nodes.drop_node("a2")
    assert nodes.place("g", whole, 1, PACK).detail == "the gang's rack, a, holds no such pod"
    assert not nodes.accepts("g", whole, {"b0": 1})


def test_a_preferred_topology_falls_back_to_few_domains():
    nodes = cluster(*racks(a=1, b=3, c=2), node("bare"))
    whole = need({GPU: 8}, preferred_topology="rack")
    assert list(nodes.place("g", whole, 2, PACK)) == ["c0", "c1"]
    assert list(nodes.place("g", whole, 4, PACK)) == ["a0", "b0", "b1", "b2"]
    assert "bare" in nodes.place("g", whole, 7, PACK)


def test_counts_and_room_follow_the_nodes():
    nodes = cluster(node("a"), pod("p", "a"))
    assert nodes.place("g", need(), 9, PACK).fitting < 9
    assert nodes.count({"k": "v"}) == 0
    assert nodes.set_node(node("a", 16, labels={"k": "v"}))
    assert nodes.place("g", need(), 9, PACK) == {"a": 9}
    assert nodes.count({"k": "v"}) == 1
    assert not nodes.set_node(node("a", 16, labels={"k": "v"}).evolve(version=2))
