from dataclasses import replace
from random import Random

import pytest

from gangline_scheduler.capacity.devices import selectors
from gangline_scheduler.capacity.devices.asks import ask_of
from gangline_scheduler.capacity.nodes import Role, Slots
from gangline_schemas.api.policies import to_policy
from gangline_schemas.devices import AllocatedDevice, DeviceDemand
from gangline_schemas.inputs import ResourceClaimSeen
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX
from gangline_stack.devices import DRIVER, device_class, gpu_slices, slice_manifest
from gangline_watcher.devices import project_slice
from tests.nodes.builders import PACK, cluster, need, node, pod
from tests.support.devices import card_counters, device, request, template

BIG, SMALL = request(where="gpu.big"), request(where="!gpu.big")


def claiming(*requests, **ties):
    claim = to_policy(template("t", *requests or [request()], **ties)).claim
    plain = need({"cpu": 1})
    shape = plain.shape.evolve(claims=("t",))
    return replace(plain, shape=shape, devices=ask_of(DeviceDemand(claims=(claim,))))


def with_devices(*devices, **spec):
    nodes = cluster(node("n", 0))
    publish(nodes, "n", *devices, **spec)
    return nodes


def publish(nodes, name, *devices, **spec):
    listed = [device(f"{name}{n}", **each) for n, each in enumerate(devices)]
    nodes.inventory.set(project_slice(slice_manifest(name, listed, nodeName="n", **spec)))


def claim(name, *devices, pod=None, consumed=None):
    held = tuple(AllocatedDevice(DRIVER, "n", each, consumed) for each in devices)
    return ResourceClaimSeen(
        source="claims", uid=name, version=1, namespace="ns", name=name, pod=pod, devices=held
    )


def misfit(nodes, like):
    found = nodes.place("g", like, 99, PACK)
    return found.fitting, *found.causes


def test_a_constraint_is_met_by_going_back():
    nodes = with_devices(*({"numa": n} for n in (0, 1, 1, 2)), {})
    cause = f"node(s) had too few free devices with the same {DRIVER}/numa"
    assert misfit(nodes, claiming(request(2), same="numa")) == (1, cause)
    assert misfit(nodes, claiming(request(), request(2), distinct="numa"))[0] == 1
    assert misfit(nodes, claiming(request(4), distinct="numa"))[0] == 0


def test_a_node_holds_what_first_fit_yields_and_not_the_best_packing():
    big, small = {"big": True}, {"big": False}
    assert misfit(with_devices(small, small, big, big), claiming(request(), BIG))[0] == 2
    assert misfit(with_devices(big, big, small, small), claiming(request(), BIG))[0] == 1


def test_a_pod_waits_while_a_pending_one_could_take_its_device():
    nodes, anything = with_devices({"big": True}, {"big": False}), claiming()
    nodes.set_plan("first", [Slots(Role("main"), anything, {"n": 1})])
    assert misfit(nodes, claiming(BIG))[0] == 0
    assert misfit(nodes, claiming(SMALL))[0] == 1
    nodes.set_pod(pod("p", "n", anything, gang="first"))
    assert misfit(nodes, claiming(BIG))[0] == 0
    nodes.inventory.set(claim("c", "n1", pod="p"))
    assert (misfit(nodes, claiming(BIG))[0], misfit(nodes, claiming(SMALL))[0]) == (1, 0)


@pytest.mark.parametrize("attached", [0, 1])
def test_a_pod_does_not_take_the_only_device_that_a_pending_one_can_use(attached):
    nodes = with_devices({"big": True}, {"big": False})
    links = [device("link", big=False)] * attached
    nodes.inventory.set(project_slice(slice_manifest("links", links, allNodes=True)))
    nodes.set_plan("first", [Slots(Role("main"), claiming(BIG), {"n": 1})])
    held, cause = misfit(nodes, claiming())
    assert held == 0 and "right order" in cause


def test_a_pod_is_no_longer_pending_once_its_claim_on_an_attached_device_is_seen():
    nodes, first = with_devices({"big": True}), claiming()
    nodes.inventory.set(project_slice(slice_manifest("links", [device("link")], allNodes=True)))
    nodes.set_plan("first", [Slots(Role("main"), first, {"n": 1})])
    nodes.set_pod(pod("p", "n", first, gang="first"))
    like = claiming(request(where="gpu.?big.orValue(false)"))
    assert misfit(nodes, like)[0] == 0
    link = AllocatedDevice(DRIVER, "links", "link")
    nodes.inventory.set(claim("c", pod="p").evolve(devices=(link,)))
    assert misfit(nodes, like)[0] == 1


def test_a_claim_holds_while_its_pod_exists_or_for_good_if_it_has_none():
    nodes, like = with_devices({}, {}, {}), claiming()
    nodes.inventory.set(claim("own", "n0"))
    nodes.inventory.set(claim("made", "n1", pod="p"))
    for on in (None, "n"):
        nodes.set_pod(pod("p", on, like))
        assert misfit(nodes, like)[0] == 1
    [report] = nodes.report([to_policy(device_class())])
    name = DEVICE_CLASS_PREFIX + DRIVER
    assert (report.node.allocatable[name], report.requested[name], report.free[name]) == (3, 2, 1)
    assert {who: held[name] for who, held in report.holders.items()} == {
        "ns/p": 1,
        "ns/resourceclaim/own": 1,
    }
    assert nodes.drop_pod("p") and misfit(nodes, like)[0] == 2


def test_a_tainted_device_serves_only_a_request_that_tolerates_it():
    nodes = with_devices({"taint": "ecc"})
    assert misfit(nodes, claiming()) == (
        0,
        f"node(s) had {DRIVER} devices with untolerated taint ecc",
    )
    assert misfit(nodes, claiming(request(tolerates="ecc")))[0] == 1


def test_a_selector_that_fails_on_a_device_stops_the_pod_that_reaches_it():
    held, cause = misfit(with_devices({"big": True}, {}, {"big": True}), claiming(BIG))
    assert held == 1 and "no such key: big" in cause


def test_a_selector_that_fails_stops_a_pod_that_going_back_would_have_served():
    known, like = [{"big": n < 2} for n in range(4)], claiming(request(2), BIG | {"count": 2})
    assert misfit(with_devices(*known), like)[0] == 1
    assert misfit(with_devices(*known, {}), like)[0] == 0


def test_partitions_draw_on_their_counters():
    parts = [{"draws": {"memory": n}} for n in (4, 2, 2, 1)]
    nodes = with_devices(*parts, sharedCounters=card_counters(memory=5))
    assert misfit(nodes, claiming())[0] == 2
    nodes.inventory.set(claim("c", "n1"))
    assert misfit(nodes, claiming(request(2)))[0] == 1


@pytest.mark.parametrize(
    ("policy", "asked", "held"),
    [
        ({}, "3", 2),
        ({}, None, 0),
        ({"default": "2"}, None, 4),
        ({"default": "1", "validValues": ["1", "4"]}, "2", 2),
        ({"default": "1", "validValues": ["1", "4"]}, "5", 0),
        ({"default": "2", "validRange": {"min": "2", "step": "3"}}, "3", 1),
    ],
)
def test_claims_share_a_capacity_by_its_policy(policy, asked, held):
    nodes = with_devices({"memory": "10", "shared": policy})
    nodes.inventory.set(claim("c", "n0", consumed={"memory": "2"}))
    assert misfit(nodes, claiming(request(memory=asked)))[0] == held


def test_a_capacity_is_asked_for_as_its_device_spells_it():
    qualified = request(capacity={"requests": {f"{DRIVER}/memory": "1"}})
    assert misfit(with_devices({"memory": "10"}), claiming(qualified))[0] == 0


def shared(memory):
    return {"memory": memory, "shared": {"default": "8"}}


def partition(size, **fields):
    return {"draws": {"memory": size}, **fields}


# By quirk: a node's devices, a pod, and how many such pods 1.34, 1.35, 1.36 and 1.37 give devices.
QUIRKS = {
    "the slice's first device is too small": (
        [{"memory": "16"}, {"memory": "80"}],
        claiming(request(memory="30")),
        (0, 1, 1, 1),
    ),
    "the slice's second device is too small": (
        [{"memory": "80"}, {"memory": "16"}, {"memory": "80"}],
        claiming(request(2, memory="30")),
        (0, 1, 1, 1),
    ),
    "the first device fills up": (
        [shared("16"), shared("80")],
        claiming(),
        (2, 12, 12, 12),
    ),
    "a device is given twice": (
        [shared("32"), shared("8")],
        claiming(request(2)),
        (2, 2, 1, 1),
    ),
    "the slice is shorter than the request": ([shared("32")], claiming(request(2)), (0, 2, 0, 0)),
    "a tainted partition keeps its counters": (
        [partition(4, taint="ecc"), partition(2)],
        claiming(),
        (0, 0, 0, 1),
    ),
    "a partition that a constraint refuses keeps its counters": (
        [partition(1, numa=0), partition(4, numa=1), partition(1, numa=0)],
        claiming(request(2), same="numa"),
        (0, 0, 0, 1),
    ),
    "equal values count as distinct": (
        [{"numa": 0}, {"numa": 0}],
        claiming(request(2), distinct="numa"),
        (1, 0, 0, 0),
    ),
    "an earlier value is forgotten": (
        [{"numa": 0}, {"numa": 1}, {"numa": 0}],
        claiming(request(3), distinct="numa"),
        (1, 1, 1, 0),
    ),
}


@pytest.mark.parametrize(("devices", "like", "held"), QUIRKS.values(), ids=QUIRKS)
def test_a_node_holds_what_the_scheduler_of_its_release_gives(devices, like, held):
    nodes = with_devices(*devices, sharedCounters=card_counters(memory=5))
    for minor, expected in enumerate(held, 34):
        nodes.inventory.set_release(minor)
        assert (minor, misfit(nodes, like)[0]) == (minor, expected)


def test_what_a_refused_partition_kept_is_free_for_the_next_pod():
    parts = [partition(3, taint="ecc"), partition(1), partition(1)]
    nodes = with_devices(*parts, sharedCounters=card_counters(memory=5))
    nodes.inventory.set_release(34)
    assert misfit(nodes, claiming())[0] == 2


def test_devices_that_only_a_fault_of_the_scheduler_withholds_are_named_as_such():
    nodes = with_devices({"memory": "16"}, {"memory": "80"})
    nodes.inventory.set_release(34)
    cause = "node(s) had devices that the scheduler of Kubernetes 1.34 would miss"
    assert misfit(nodes, claiming(request(memory="30"))) == (0, cause)


def test_a_pool_counts_only_in_its_latest_generation_and_once_it_is_whole():
    nodes = with_devices({}, {}, {})
    pool = {"name": "n", "generation": 2, "resourceSliceCount": 2}
    publish(nodes, "a", {}, pool=pool)
    assert misfit(nodes, claiming())[0] == 0
    publish(nodes, "b", {}, pool=pool)
    assert misfit(nodes, claiming())[0] == 2


def test_a_selector_is_evaluated_once_for_each_kind_of_device_and_can_still_name_one():
    nodes = cluster(*(node(f"n{n}", 0) for n in range(50)))
    for n in range(50):
        nodes.inventory.set(project_slice(*gpu_slices(f"n{n}", 8)))
    before = selectors._evaluate.cache_info().misses
    assert misfit(nodes, claiming(request(4, where="gpu.numa == 1 && 17 == 17")))[0] == 50
    assert selectors._evaluate.cache_info().misses - before == 2
    assert nodes.place("g", claiming(request(where='gpu.uuid == "n7-3"')), 1, PACK) == {"n7": 1}


@pytest.mark.parametrize("seed", range(30))
def test_no_answer_depends_on_the_order_of_updates_or_on_earlier_questions(seed):
    rng, likes = Random(seed), [claiming(), claiming(BIG), claiming(request(2), same="numa")]
    listed = [device(f"n{n}", big=rng.random() < 0.5, numa=rng.randrange(2)) for n in range(8)]
    published = project_slice(slice_manifest("n", listed, nodeName="n"))
    plan = [Slots(Role("main"), rng.choice(likes), {"n": 2})]
    updates = [
        lambda nodes: nodes.set_node(node("n", 0)),
        lambda nodes: nodes.inventory.set(published),
        lambda nodes: nodes.set_plan("a", plan),
        lambda nodes: nodes.set_pod(pod("p", "n", likes[0], gang="a")),
        lambda nodes: nodes.set_pod(pod("q", None, likes[0])),
        lambda nodes: nodes.inventory.set(claim("c", "n2", pod="p")),
        lambda nodes: nodes.inventory.set(claim("d", "n5", pod="q")),
    ]
    plain, shuffled = cluster(), cluster()
    for update, other in zip(updates, rng.sample(updates, len(updates)), strict=True):
        update(plain)
        other(shuffled)
        misfit(shuffled, rng.choice(likes))
    assert [misfit(plain, like) for like in likes] == [misfit(shuffled, like) for like in likes]
