"""What a Workload that someone else created asks for."""

import pytest

from gangline_schemas.gangs import Constraints, SliceLayer
from gangline_workloads.kinds import KINDS
from tests.support import scenario_manifests as m


@pytest.mark.parametrize(
    ("asked", "means"),
    [
        ({"required": "rack"}, {"required_topology": "rack"}),
        ({"preferred": "rack"}, {"preferred_topology": "rack"}),
        ({"unconstrained": True}, {"unconstrained_topology": True}),
        ({"unconstrained": False}, {}),
        (
            {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2},
            {"slice_layers": (SliceLayer(level="rack", size=2),)},
        ),
        (
            {"podsetSliceRequiredTopologyConstraints": [{"topology": "rack", "size": 2}]},
            {"slice_layers": (SliceLayer(level="rack", size=2),)},
        ),
    ],
)
def test_a_topology_request_means_what_the_annotations_do(asked, means):
    [constraints] = _constraints(("main", 4, asked))
    assert constraints == Constraints(**means)


def test_a_leader_and_its_workers_are_one_group():
    asked = {"required": "rack", "podSetGroupName": "g"}
    grouped = Constraints(required_topology="rack", pod_set_group="g")
    assert _constraints(("leader", 1, asked), ("workers", 4, asked)) == [grouped] * 2


def _constraints(*pod_sets):
    template = m.job("a", "q", cpu=1)["spec"]["template"]
    listed = [
        {"name": name, "count": count, "template": template, "topologyRequest": asked}
        for name, count, asked in pod_sets
    ]
    metadata = {"namespace": "default", "uid": "w", "resourceVersion": "1"}
    metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
    workload = m.manifest(
        "Workload", "w", metadata=metadata, spec={"queueName": "q", "podSets": listed}
    )
    spec = KINDS["Workload"].project(workload).spec
    assert spec.inadmissible is None
    return [each.constraints.evolve(unmodelled=None) for each in spec.pod_sets]
