"""Which workloads are elastic, and the sizes and minimums that they state."""

from collections import Counter

import pytest

from gangline_scheduler.capacity.requests import total_requests, with_defaults
from gangline_schemas import keys
from gangline_sim.objects import merged
from gangline_workloads.kinds import KINDS, ray
from tests.support.kinds import examples

_CLUSTER_AT = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}


def elastic(kind, value="true", **spec):
    [manifest] = examples(kind)
    marks = {"metadata": {"uid": "u", "annotations": {keys.ELASTIC: value}}}
    return merged(merged(manifest, marks), {"spec": {"suspend": True} | spec})


def with_ray(kind, autoscaling=True, cluster=(), **group):
    obj = elastic(kind)
    spec = obj["spec"].get(_CLUSTER_AT.get(kind), obj["spec"])
    spec.update(cluster, enableInTreeAutoscaling=autoscaling)
    if kind == "RayService":
        spec["suspend"] = True
    spec["workerGroupSpecs"] = [
        spec["workerGroupSpecs"][0] | {"replicas": 4, "minReplicas": 0, "maxReplicas": 9} | group
    ]
    return obj


def spec_of(obj):
    return KINDS[obj["kind"]].project(obj).spec


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_an_autoscaler_needs_the_annotation_and_is_charged_to_the_head(kind):
    def head(obj):
        return Counter(total_requests(with_defaults(spec_of(obj).pod_sets[0].shape, ())))

    obj, plain = with_ray(kind), head(with_ray(kind, autoscaling=False))
    assert (spec_of(obj).options.elastic, spec_of(obj).inadmissible) == (True, None)
    assert head(obj) - plain == {"cpu": 500, "memory": 512 * 2**20}
    options = {"autoscalerOptions": {"resources": {"limits": {"cpu": "2"}}}}
    assert head(with_ray(kind, cluster=options)) - plain == {"cpu": 2000}
    del obj["metadata"]["annotations"]
    assert keys.ELASTIC in spec_of(obj).inadmissible.message


@pytest.mark.parametrize(
    ("obj", "size"),
    [
        (with_ray("RayCluster"), (4, 0)),
        (with_ray("RayCluster", autoscaling=False), (4, None)),
        (with_ray("RayCluster", autoscaling=False, minReplicas=2), (4, 2)),
        (with_ray("RayCluster", numOfHosts=2), (8, None)),
        (with_ray("RayJob", minReplicas=2), (4, None)),
    ],
)
def test_the_minimum_of_a_worker_group(obj, size):
    workers = spec_of(obj).pod_sets[1]
    assert (workers.count, workers.min_count) == size


def test_a_ray_service_is_as_large_as_its_clusters_together():
    service = with_ray("RayService", groupName="g")
    config = service["spec"]["rayClusterConfig"]
    config["suspend"] = False
    clusters = (
        {"metadata": {}, "spec": config | {"workerGroupSpecs": [group | {"replicas": replicas}]}}
        for group in config["workerGroupSpecs"]
        for replicas in (7, 1)
    )
    live = ray.with_clusters(service, map(ray.sizes_of, clusters))
    assert KINDS["RayService"].project(live).status.needed == {"head": 2, "g": 8}


@pytest.mark.parametrize(
    ("obj", "fix"),
    [
        (elastic("Job", "yes"), "write true or false"),
        (elastic("Job", template={"spec": {"nodeName": "n1"}}), "use a nodeSelector"),
    ],
)
def test_what_cannot_be_elastic_waits_with_the_fix(obj, fix):
    message = spec_of(obj).inadmissible.message
    assert keys.ELASTIC in message
    assert fix in message


def test_another_kind_says_that_it_ignores_the_annotation():
    spec = spec_of(elastic("JobSet"))
    assert (spec.options.elastic, spec.ignored) == (None, (keys.ELASTIC,))


@pytest.mark.parametrize(("gates", "is_elastic"), [([{"name": keys.ELASTIC}], True), ([], None)])
def test_a_running_job_is_elastic_only_if_its_pods_are_born_gated(gates, is_elastic):
    job = elastic("Job", suspend=False, template={"spec": {"schedulingGates": gates}})
    assert spec_of(job).options.elastic is is_elastic


def test_a_job_with_no_completions_needs_no_pod_that_it_will_never_make():
    job = {"spec": {"parallelism": 4}, "status": {"succeeded": 2, "active": 1}}
    assert KINDS["Job"].progress(job).needed == {"main": 1}
