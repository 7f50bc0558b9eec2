"""The CRDs and the parsers, held against a real API server."""

import json
import random
import re
from pathlib import Path

import pytest

from gangline_kube.client import connect
from gangline_kube.cluster import Refused, Resource
from gangline_kube.resources import CONFIG_MAPS, LIMIT_RANGES
from gangline_schemas.api.crds import MODELS, crds
from gangline_schemas.matching import selects
from gangline_schemas.quantities import InvalidQuantity, format_amount, parse_quantity, to_amount
from gangline_schemas.selectors import InvalidSelector, parse_selector
from tests.support.cluster import Kubectl, KubectlFailed, running_control_plane
from tests.support.generated_text import quantity_text, selector_text
from tests.support.policy_objects import (
    BAD_OBJECTS,
    GOOD_OBJECTS,
    HAMI_QUEUES,
    cluster_queue,
    kueue,
    pool,
)

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api-server")
    with running_control_plane(folder, controllers=(), scheduler=False, kubelet=False) as plane:
        kubectl = Kubectl(plane)
        kubectl.apply(crds())
        kubectl.run("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        yield plane


@pytest.fixture
def kubectl(plane):
    return Kubectl(plane)


def named(obj, name):
    return obj | {"metadata": {"name": name}}


def test_v1beta1_queues_apply_twice_and_read_back_as_written(kubectl):
    kubectl.apply(HAMI_QUEUES)
    assert kubectl.apply(HAMI_QUEUES).count("unchanged") == 3
    for version in ("v1beta1", "v1beta2"):
        stored = kubectl.get(f"clusterqueues.{version}.kueue.x-k8s.io", "hami")
        assert stored["spec"] == HAMI_QUEUES[0]["spec"]
    assert (
        len(kubectl.run("get", "cq/hami", "rf/shared-cards", "lq/team", "-o", "name").split()) == 3
    )


def test_good_objects_are_accepted_unchanged(kubectl):
    objects = [named(obj, f"good-{n}") for n, obj in enumerate(GOOD_OBJECTS)]
    stored = kubectl.create(objects, "--dry-run=server")
    assert [each.get("spec") for each in stored] == [each.get("spec") for each in objects]


async def test_each_bad_object_is_refused_with_its_field(plane):
    models = {model.__name__: model for model in MODELS}
    async with connect(str(plane.kubeconfig)) as cluster:
        for obj, field in BAD_OBJECTS:
            if field == "queingStrategy":
                continue
            model = models[obj["kind"]]
            resource = Resource(obj["apiVersion"], obj["kind"], model.plural, model.namespaced)
            metadata = {"name": "bad", "namespace": "default"}
            with pytest.raises(Refused, match=field):
                await cluster.create(resource, obj | {"metadata": metadata})


def test_the_checked_in_crds_are_accepted_too(kubectl):
    folder = Path(__file__).parents[2] / "deploy/crds"
    assert len(kubectl.run("apply", "--dry-run=server", "-f", folder).splitlines()) == len(MODELS)


def test_kubectl_refuses_a_misspelt_field(kubectl):
    with pytest.raises(KubectlFailed, match="queingStrategy"):
        kubectl.apply(cluster_queue(queingStrategy="StrictFIFO"))


def test_a_local_queue_cannot_move_to_another_cluster_queue(kubectl):
    kubectl.apply(kueue("LocalQueue", "clusterQueue: a", "settled"))
    with pytest.raises(KubectlFailed, match="immutable"):
        kubectl.apply(kueue("LocalQueue", "clusterQueue: b", "settled"))


def test_the_cohort_column_shows_either_spelling(kubectl):
    kubectl.apply(
        [
            kueue("ClusterQueue", "cohort: elder", "old", "v1beta1"),
            kueue("ClusterQueue", "cohortName: younger", "new"),
        ]
    )
    table = kubectl.run("get", "cq", "old", "new")
    assert re.search(r"COHORT +PENDING WORKLOADS\nold +elder *\nnew +younger", table)


def test_the_strategy_column_shows_the_one_in_force_else_the_one_written(kubectl):
    strict = "queueingStrategy: StrictFIFO"
    specs = {"omitted": "{}", "overridden": strict, "unread": strict}
    kubectl.apply([kueue("ClusterQueue", spec, name) for name, spec in specs.items()])
    for name, strategy in (("omitted", "BestEffortFIFO"), ("overridden", "Backfill")):
        patch = json.dumps({"status": {"queueingStrategy": strategy}})
        kubectl.run("patch", "cq", name, "--subresource=status", "--type=merge", "-p", patch)
    for version in ("v1beta1", "v1beta2"):
        table = kubectl.run("get", f"clusterqueues.{version}.kueue.x-k8s.io", *specs, "-o", "wide")
        shown = [row.split()[1] for row in table.splitlines()[1:]]
        assert shown == ["BestEffortFIFO", "Backfill", "StrictFIFO"]


def test_a_status_keeps_both_spellings(kubectl):
    usage = [{"name": "f", "resources": [{"name": "cpu", "total": "1"}]}]
    conditions = [{"type": "Active", "status": "True", "observedGeneration": 1}]
    statuses = {
        "LocalQueue": {"flavorUsage": usage, "flavorsUsage": usage, "conditions": conditions},
        "Workload": {
            "accumulatedPastExecutionTimeSeconds": 5,
            "accumulatedPastExexcutionTimeSeconds": 5,
            "admission": {"clusterQueue": "a", "podSetAssignments": [{"name": "main"}]},
            "requeueState": {"count": 1},
        },
        "ResourceFlavor": {"conditions": conditions},
    }
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c"}]}}
    kubectl.apply(
        [
            kueue("LocalQueue", "clusterQueue: a", "viewed"),
            kueue("Workload", {"podSets": [{"template": template}]}, "viewed"),
            kueue("ResourceFlavor", None, "viewed"),
        ]
    )
    for kind, status in statuses.items():
        patch = ("--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
        stored = json.loads(kubectl.run("patch", kind, "viewed", *patch, "-o", "json"))
        assert stored["status"] == status
    assert kubectl.get("kwl", "viewed")["spec"]["podSets"] == [{"template": template}]


def test_a_pool_with_problems_is_accepted_so_that_its_status_can_name_them(kubectl):
    partition = {"name": "dev", "size": "lots", "rules": [{"selector": "a in ("}]}
    kubectl.apply(pool(partition, partition))
    assert re.match("NAME +SIZE +USED +WAITING", kubectl.run("get", "machinepools"))


async def test_selectors_are_refused_and_matched_as_the_api_server_does(plane):
    rng = random.Random(1)
    values = (None, "", "job", "in", "7", "12")
    labelled = {
        f"c{n}": {
            key: value
            for key in ("a", "in", "example.com/tier", "workload-type")
            if (value := rng.choice(values)) is not None
        }
        for n in range(20)
    }
    valid = 0
    async with connect(str(plane.kubeconfig)) as cluster:
        for name, labels in labelled.items():
            metadata = {"name": name, "namespace": "default", "labels": labels}
            await cluster.create(CONFIG_MAPS, {"metadata": metadata})
        for text in (selector_text(rng) for _ in range(600)):
            try:
                pages = [page async for page in cluster.list(CONFIG_MAPS, "default", labels=text)]
                theirs = {item["metadata"]["name"] for page in pages for item in page.items}
            except Refused:
                theirs = None
            try:
                selector = parse_selector(text)
                ours = {name for name, labels in labelled.items() if selects(selector, labels)}
            except InvalidSelector:
                ours = None
            assert ours == theirs, text
            valid += ours is not None
    assert 150 < valid < 450


async def test_quantities_are_refused_and_valued_as_the_api_server_does(plane):
    rng = random.Random(2)
    valid = 0
    async with connect(str(plane.kubeconfig)) as cluster:
        for text in (quantity_text(rng) for _ in range(200)):
            body = {
                "metadata": {"generateName": "q", "namespace": "kube-public"},
                "spec": {"limits": [{"type": "Pod", "max": {"cpu": text}}]},
            }
            try:
                stored = await cluster.create(LIMIT_RANGES, body)
            except Refused:
                with pytest.raises(InvalidQuantity):
                    parse_quantity(text)
                continue
            # The API server stores it rounded up to a thousandth, and spelt its own way.
            theirs = stored["spec"]["limits"][0]["max"]["cpu"]
            assert to_amount("cpu", text) == parse_quantity(theirs) * 1000, text
            if "i" not in text + theirs and "e" not in text.lower():
                assert format_amount("cpu", to_amount("cpu", text)) == theirs.lstrip("+")
            valid += 1
    assert 100 < valid < 190
