import pytest

from gangline_schemas import keys
from gangline_workloads.topology import rank_of
from tests.check.test_offline import findings
from tests.support import scenario_manifests as build

POLICY = [
    *build.racks(),
    build.cluster_queue("a", gpus=8),
    build.manifest("LocalQueue", "a", spec={"clusterQueue": "a"}),
]
GROUP = {keys.POD_SET_GROUP: "replica"}


def job(**fields):
    return build.job("a", "a", pods=4, resources={"limits": {build.GPU: 1}}, **fields)


def layers(*pairs):
    return "[" + ", ".join(f'{{"topology": "{level}", "size": {n}}}' for level, n in pairs) + "]"


@pytest.mark.parametrize(
    "fields",
    [
        {"required": "block", "preferred": "rack", "slices": "rack", "size": 2},
        {"unconstrained": True, "layers": layers(("block", 4), ("rack", 2))},
        {"required": "", "unconstrained": "false", "preferred": " rack "},
    ],
)
def test_a_good_request_passes(fields):
    assert findings(*POLICY, job(**fields)) == []


@pytest.mark.parametrize(
    ("fields", "key", "says"),
    [
        ({"required": "row"}, keys.REQUIRED_TOPOLOGY, "Topology dc has no level row"),
        ({"required": "a rack"}, keys.REQUIRED_TOPOLOGY, "write the node label of a level"),
        ({"slices": "rack", "size": 3}, keys.SLICE_SIZE, "does not divide its 4 pods"),
        ({"slices": "rack", "size": 0}, keys.SLICE_SIZE, "a number of pods above zero"),
        ({"size": 2}, keys.SLICE_SIZE, f"needs {keys.SLICE_TOPOLOGY}"),
        ({"layers": "rack=2"}, keys.SLICE_LAYERS, "as JSON"),
        ({"layers": layers(("rack", 3))}, keys.SLICE_LAYERS, "does not divide its 4 pods"),
        ({"layers": layers(("block", 4), ("rack", 3))}, keys.SLICE_LAYERS, "divide the one before"),
        ({"layers": layers(("rack", 4), ("block", 2))}, keys.SLICE_LAYERS, "write block, rack"),
        ({"unconstrained": "yes"}, keys.UNCONSTRAINED_TOPOLOGY, "true or false"),
        ({"unconstrained": True, "required": "rack"}, keys.UNCONSTRAINED_TOPOLOGY, "remove one"),
        ({"marks": GROUP}, keys.POD_SET_GROUP, "needs a level"),
        ({"marks": GROUP, "required": "rack"}, keys.POD_SET_GROUP, "exactly two pod sets"),
    ],
)
def test_a_bad_request_is_one_error_on_its_line(fields, key, says):
    [(found, line)] = findings(*POLICY, job(**fields))
    assert (found.severity, line.partition(":")[0]) == ("error", key)
    assert says in f"{found.message}; {found.fix}"


@pytest.mark.parametrize(
    ("labels", "annotations", "rank"),
    [
        ({"training.kubeflow.org/replica-index": "3"}, {keys.POD_INDEX_OFFSET: "1"}, (2, 0, 1)),
        (
            {
                "batch.kubernetes.io/job-completion-index": "1",
                "jobset.sigs.k8s.io/job-index": "2",
                "jobset.sigs.k8s.io/replicatedjob-replicas": "4",
            },
            {},
            (1, 2, 4),
        ),
        ({"own": "5", keys.POD_INDEX: "1"}, {keys.POD_INDEX_LABEL: "own"}, (5, 0, 1)),
        ({keys.POD_INDEX: "first"}, {}, None),
    ],
)
def test_a_rank_comes_from_its_controllers_labels(labels, annotations, rank):
    found = rank_of({"metadata": {"labels": labels, "annotations": annotations}})
    assert (found and (found.index, found.job, found.jobs)) == rank
