import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gangline_check import ClusterObjects, check_documents
from gangline_cli.main import app
from gangline_schemas import keys
from gangline_schemas.documents import read_documents
from gangline_schemas.errors import GanglineError
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.forecast.stories import MINUTE, basics, job, queue, saved, submit
from tests.support import scenario_manifests as build
from tests.support.kinds import examples

DELETE = {"annotations": {"sim.gangline.io/action": "delete"}}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Two nodes, and quota for one. Three gangs of ten minutes, and then one that runs on."""

    async def story():
        async with World(views=False) as world:
            await submit(world, *basics(nodes=2), *queue(within="LowerPriority"))
            await submit(world, *(job(f"j{n}", 8, 600) for n in range(3)))
            await world.advance(40 * MINUTE)
            await submit(world, job("last", 8))
            return world.log

    return saved(run(story()), tmp_path_factory.mktemp("log"))


@pytest.fixture
def gangline(log, tmp_path, monkeypatch):
    (tmp_path / "kubeconfig").touch()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def invoke(*args, objects=()):
        words = [*map(str, args), "--log", log]
        text = yaml.safe_dump_all(objects)
        return CliRunner().invoke(app, words, input=text, catch_exceptions=False)

    return invoke


def what_if(gangline, *objects):
    return json.loads(gangline("what-if", "-f", "-", "-o", "json", objects=objects).stdout)


def test_with_no_file_nothing_changes(gangline):
    report = json.loads(gangline("what-if", "-o", "json").stdout)
    assert report["total"]["actual"] == report["total"]["whatIf"]
    assert (report["total"]["actual"]["utilisation"], report["affected"]) == (0.75, 0)


def test_more_quota_shortens_waits_as_far_as_the_nodes_allow(gangline):
    more = queue(gpus=24)
    nodes = build.manifest(
        "Node",
        "extra",
        metadata={"annotations": {"sim.gangline.io/copies": "2"}},
        status={"allocatable": {build.GPU: 8}},
    )
    gone = build.manifest("Node", "n1", metadata=DELETE)
    for objects, longest_s in [(more, 600), ([*more, nodes], 0), ([*more, gone], 1200)]:
        [row] = what_if(gangline, *objects)["queues"]
        assert (row["actual"]["maxWaitSeconds"], row["whatIf"]["maxWaitSeconds"]) == (
            1200,
            longest_s,
        )


def test_a_changed_configuration_applies_throughout(gangline):
    doubled = {"input": build.GPU, "strategy": "Replace", "outputs": {build.GPU: "2"}}
    report = what_if(gangline, build.configuration(resources={"transformations": [doubled]}))
    assert report["total"]["whatIf"]["stillWaiting"] == 4
    assert report["total"]["whatIf"]["resourceHours"] == 0


def test_it_names_the_gangs_most_affected_and_its_assumptions_draws_and_writes_nothing(
    gangline, log, tmp_path
):
    with Path(log.removeprefix("sqlite:///")).open("rb") as file:
        before = file.read()
        result = gangline("what-if", "-f-", "--plot", tmp_path / "a.svg", objects=queue(gpus=16))
        file.seek(0)
        assert file.read() == before
    assert "default/j2  q      20m -> 10m" in result.output
    assert "One that had not finished runs to its limit, or the end (1 gang)" in result.output
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_an_invalid_change_gets_the_messages_of_check(gangline):
    bad = queue(queueingStrategy="Strict")[:1]
    refused = gangline("what-if", "-f", "-", objects=bad)
    assert refused.exit_code == 1
    assert "queueingStrategy" in refused.stderr
    assert refused.stderr in gangline("check", "--offline", "-", objects=bad).output
    unknown = build.cluster_queue("q", flavors={"defualt": {"gpus": 8}})
    assert "exists: default" in gangline("what-if", "-f", "-", objects=[unknown]).stderr


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (build.manifest("Node", "n11", metadata=DELETE), "no Node n11 to delete; did you mean n1"),
        (job("new", 1, resources={"limits": {"cpu": "1"}}), "a Job cannot be changed here"),
        (job("new", 1, queue="elsewhere"), "a Job cannot be changed here"),
    ],
)
def test_what_cannot_be_a_change_is_refused_with_its_line(gangline, manifest, words):
    with pytest.raises(GanglineError, match=f"<stdin>:1.*{words}"):
        gangline("what-if", "-f", "-", objects=[manifest])


def limited(name, gpus, **fields):
    return job(name, gpus, resources={"limits": {build.GPU: gpus}}, **fields)


def test_check_notes_the_position_the_start_and_the_victims(gangline):
    objects = [limited("urgent", 8, priority=1), limited("plain", 8), job("faulty", 8)]
    findings = json.loads(gangline("check", "-", "-o", "json", objects=objects).stdout)["findings"]
    notes = {each["object"]: each["message"] for each in findings if each["severity"] == "note"}
    assert notes.keys() == {"Job urgent", "Job plain"}
    assert notes["Job urgent"] == (
        "it would be number 1 in its queue; estimated start now (no gang has to finish first);"
        " it would preempt default/last"
    )
    assert "number 1 in its queue" in notes["Job plain"]


@pytest.mark.parametrize(
    ("fixed", "pods", "gpus", "fix"),
    [
        (True, 2, 8, None),
        (False, 1, 9, None),
        (True, 1, 9, "add nodes"),
        (True, 3, 5, "add nodes"),
        (False, 3, 8, "quota"),
    ],
)
def test_check_finds_a_gang_that_can_never_fit(fixed, pods, gpus, fix):
    cluster = ClusterObjects(by_kind={"Cohort": [], "MachinePool": []})
    for obj in (*basics(nodes=2)[1:], build.flavor("default", fixed=fixed), *queue(gpus=20)):
        obj["metadata"] |= {"uid": obj["metadata"]["name"], "resourceVersion": "1"}
        cluster.by_kind.setdefault(obj["kind"], []).append(obj)
    text = yaml.safe_dump(limited("big", gpus, pods=pods)).encode()
    findings = check_documents(read_documents(text, "big.yaml"), cluster)
    assert [(f.severity, fix in f.fix) for f in findings] == ([("error", True)] if fix else [])


@pytest.mark.parametrize(("gpus", "faulty"), [(1, ["Pod ring-leader"]), (2, [])])
def test_check_sets_a_whole_pod_group_against_the_quota(gpus, faulty):
    cluster = ClusterObjects(by_kind={"Cohort": [], "MachinePool": []})
    pods = examples("PodGroup")
    pods[0]["spec"]["containers"][0]["resources"] = {}
    for obj in (*basics(nodes=2)[1:], build.flavor("default"), *queue(gpus=gpus)):
        obj["metadata"] |= {"uid": obj["metadata"]["name"], "resourceVersion": "1"}
        cluster.by_kind.setdefault(obj["kind"], []).append(obj)
    for pod in pods:
        pod["metadata"]["labels"][keys.QUEUE] = cluster.by_kind["LocalQueue"][0]["metadata"]["name"]
    documents = read_documents(yaml.safe_dump_all(pods).encode(), "ring.yaml")
    assert [each.object for each in check_documents(documents, cluster)] == faulty
