import re

import pytest

from gangline_schemas import keys
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject
from gangline_schemas.policy import Quota
from tests.support.policy_objects import (
    BAD_OBJECTS,
    GOOD_OBJECTS,
    HAMI_QUEUES,
    cluster_queue,
    group,
    kueue,
    pool,
)


def problems(obj):
    with pytest.raises(InvalidObject) as caught:
        to_policy(obj)
    return "\n".join(map(str, caught.value.problems))


@pytest.mark.parametrize(("obj", "field"), BAD_OBJECTS)
def test_what_the_api_server_refuses_is_refused_here(obj, field):
    assert re.search(field, problems(obj))


@pytest.mark.parametrize("obj", GOOD_OBJECTS + HAMI_QUEUES)
def test_what_the_api_server_accepts_is_accepted_here(obj):
    assert to_policy(obj).kind == obj["kind"]


def test_both_spellings_give_the_same_queue():
    quota = group(nominalQuota="1.5", borrowingLimit=0)
    old = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}
    new = {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"}
    queue = to_policy(cluster_queue(quota, cohort="all", flavorFungibility=old))
    assert queue == to_policy(cluster_queue(quota, cohortName="all", flavorFungibility=new))
    assert (queue.cohort, queue.stop_at_borrowing, queue.stop_at_preempting) == ("all", True, True)
    assert queue.groups[0].flavors[0].quotas == {"cpu": Quota(nominal=1500, borrowing_limit=0)}


def test_an_empty_namespace_selector_differs_from_none():
    assert to_policy(cluster_queue(namespaceSelector={})).namespaces == ()
    assert to_policy(cluster_queue(namespaceSelector=None)).namespaces is None


def test_unhonoured_fields_are_reported():
    queue = to_policy(cluster_queue(concurrentAdmissionPolicy={"migration": {}}))
    assert queue.ignored == ("spec.concurrentAdmissionPolicy",)


def test_a_queue_being_deleted_is_terminating():
    metadata = {"name": "q", "deletionTimestamp": "2026-01-01T00:00:00Z"}
    assert to_policy(cluster_queue() | {"metadata": metadata}).terminating


def test_our_annotations_are_read_and_a_misspelt_one_is_reported():
    marks = {keys.BACKFILL: "True", keys.MAX_BYPASS: "0s", "gangline.io/min-runtme": "5m"}
    queue = to_policy(kueue("ClusterQueue", annotations=marks))
    assert (queue.strategy, queue.max_bypass_ms) == ("Backfill", 0)
    assert queue.ignored == ("metadata.annotations[gangline.io/min-runtme]",)
    marks = {keys.CAPACITY: "fixed", keys.HOURLY_PRICE: "nvidia.com/gpu=2.10, cpu=0.04"}
    flavor = to_policy(kueue("ResourceFlavor", annotations=marks))
    assert flavor.capacity == "fixed"
    assert flavor.hourly_prices == {"nvidia.com/gpu": "2.10", "cpu": "0.04"}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("ClusterQueue", keys.BACKFILL, "yes"),
        ("ClusterQueue", keys.MIN_RUNTIME, "10"),
        ("ResourceFlavor", keys.CAPACITY, "static"),
        ("ResourceFlavor", keys.HOURLY_PRICE, "cpu=2,10"),
    ],
)
def test_a_bad_annotation_is_named(kind, key, value):
    assert problems(kueue(kind, annotations={key: value})).startswith(
        f"metadata.annotations[{key}]"
    )


def test_a_pool_takes_counts_and_percentages():
    rules = [{"selector": "workload-type=job", "priority": 10, "quota": 2}]
    obj = pool({"name": "prod", "size": "75%"}, {"name": "dev", "size": 4, "rules": rules})
    prod, dev = to_policy(obj).machine_types[0].partitions
    assert [(each.size, each.percent) for each in (prod, dev)] == [(75, True), (4, False)]
    assert (dev.rules[0].selector[0].values, dev.rules[0].quota) == (("job",), 2)


@pytest.mark.parametrize(
    ("partition", "problem"),
    [
        ({"name": "b", "size": 1, "rules": [{"selector": "a in (b"}]}, "selector: at position 8"),
        ({"name": "a", "size": 1}, "partitions[1].name: duplicate partition"),
        ({"name": "b", "size": "120%"}, "size: '120%' is not a size"),
        ({"name": "b", "size": -1}, "size: -1 is not a size"),
    ],
)
def test_a_pools_problem_is_named(partition, problem):
    assert problem in problems(pool({"name": "a", "size": 1}, partition))


def test_a_limit_range_gets_the_defaults_that_the_api_server_would_give_it():
    limits = [{"type": "Container", "max": {"cpu": 2}}, {"type": "PersistentVolumeClaim"}]
    obj = {"kind": "LimitRange", "metadata": {"name": "caps"}, "spec": {"limits": limits}}
    policy = to_policy(obj)
    assert policy.name == "default/caps"
    assert [each.default_requests for each in policy.limits] == [{"cpu": 2000}]


def test_kubernetes_own_kinds_are_read():
    metadata = {"name": "x", "annotations": {keys.PROJECT: "vision"}}
    labels = to_policy({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).labels
    assert labels == {"kubernetes.io/metadata.name": "x", keys.PROJECT: "vision"}
    overhead = {"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}}
    assert (
        to_policy({"kind": "RuntimeClass", "metadata": metadata, **overhead}).overhead["cpu"] == 250
    )
    priority = {"kind": "PriorityClass", "metadata": metadata, "value": 7, "globalDefault": True}
    assert (to_policy(priority).value, to_policy(priority).global_default) == (7, True)
