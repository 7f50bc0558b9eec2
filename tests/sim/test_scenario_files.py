"""Scenario files, from reading them to the end of their run."""

import asyncio
from pathlib import Path

import pytest
import yaml

from gangline_log.replay import verify
from gangline_schemas.errors import GanglineError
from gangline_sim import report
from gangline_sim.loop import run
from gangline_sim.player import RETRIES_SHOWN, play
from gangline_sim.scenario import read_scenario
from tests.support import scenario_manifests as build

EXAMPLES = Path(__file__).parents[2] / "examples" / "scenarios"
QUEUE = [
    build.flavor("default"),
    build.cluster_queue("q", gpus=8),
    build.manifest("LocalQueue", "q", spec={"clusterQueue": "q"}),
]
JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: a
  annotations: {sim.gangline.io/at: 5s}
spec:
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 1m}
    spec:
      containers:
        - name: main
          resources: {limits: {memory: 1Gi}}
"""


def job(name="a", **behaviour):
    return build.job(name, "q", gpus=8, **{k.replace("_", "-"): v for k, v in behaviour.items()})


def later(at, action, kind, name, **body):
    annotations = {"sim.gangline.io/at": at, "sim.gangline.io/action": action}
    return build.manifest(kind, name, metadata={"annotations": annotations}, **body)


@pytest.fixture
def simulate(tmp_path):
    def simulate(*manifests, until_ms=None):
        path = tmp_path / "story.yaml"
        path.write_text(yaml.safe_dump_all([*QUEUE, *manifests]))
        return run(play(read_scenario(path), until_ms))

    return simulate


def outcomes(played):
    return {
        row["gang"].removeprefix("default/"): (row["state"], row["waitSeconds"], row["evictions"])
        for row in report.gangs(played)
    }


@pytest.mark.parametrize(
    ("example", "gang", "outcome"),
    [
        ("demo", "second", ("Succeeded", 10, 0)),
        ("demo", "one-card", ("Deleted", 0, 2)),
        ("borrowing", "vision", ("Succeeded", 20, 0)),
        ("backfill", "large", ("Succeeded", 58 * 60, 0)),
        ("node-loss", "train", ("Succeeded", 0, 1)),
        ("claims", "pairs", ("Succeeded", 9 * 60, 0)),
        ("topology", "train-1", ("Succeeded", 0, 0)),
        ("topology", "train-3", ("Succeeded", 59 * 60, 0)),
    ],
)
def test_an_example_tells_its_story_and_leaves_a_log_that_verifies(example, gang, outcome):
    played = run(play(read_scenario(EXAMPLES / f"{example}.yaml")))
    assert (played.ending, outcomes(played)[gang]) == ("Finished", outcome)
    asyncio.run(verify(played.log))


def test_two_runs_give_the_same_facts():
    first, second = (run(play(read_scenario(EXAMPLES / "demo.yaml"))) for _ in range(2))
    assert first.facts == second.facts


def test_a_gang_that_retries_for_ever_does_not_keep_the_run_going(simulate):
    played = simulate(job(ready_after="never"))
    assert (played.ending, outcomes(played)["a"][2]) == ("Retrying", RETRIES_SHOWN)


def test_a_run_waits_for_a_long_job_but_not_for_an_endless_one(simulate):
    played = simulate(job(run_for="2d"), job("b"), job("c"))
    assert played.ending == "AtRest"
    assert outcomes(played) == {
        "a": ("Succeeded", 0, 0),
        "b": ("Running", 2 * 86_400, 0),
        "c": ("Waiting", None, 0),
    }


def test_a_timed_patch_is_played_unless_the_run_ends_before_it(simulate):
    drain = later("1h", "patch", "ClusterQueue", "q", spec={"stopPolicy": "HoldAndDrain"})
    assert outcomes(simulate(job(), drain))["a"] == ("Waiting", 0, 1)
    assert outcomes(simulate(job(), drain, until_ms=60_000))["a"] == ("Running", 0, 0)


def test_an_action_that_the_cluster_refuses_is_named_by_file_and_line(simulate):
    with pytest.raises(GanglineError, match=r'story.yaml:\d+: cannot delete this at 1m: .*"b"'):
        simulate(job(), later("1m", "delete", "Job", "b"))


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("kind: Job", "kind: job", ":2: kind: unknown kind; did you mean Job?"),
        ("  name: a\n", "", ":3: metadata.name: required"),
        ("at: 5s", "at: soon", ":5: .*'soon' is not a duration"),
        ("at: 5s", "copies: '0'", ":5: .*from 1 to 10000"),
        ("at: 5s", "run-for: 5s", ":5: .*goes on the pod template"),
        ("run-for: 1m", "runs-for: 1m", ":9: .*runs-for is unknown"),
        ("1Gi", "1GB", ":13: .*did you mean 1Gi?"),
        ("containers:", "container:", ":10: spec.template.spec.containers: required"),
    ],
)
def test_a_bad_document_is_named_by_file_and_line(tmp_path, good, bad, message):
    path = tmp_path / "story.yaml"
    path.write_text(JOB.replace(good, bad))
    with pytest.raises(GanglineError, match=f"story.yaml{message}"):
        read_scenario(path)


def test_an_owner_without_its_uid_is_refused_by_line(tmp_path):
    owner = "{apiVersion: v1, kind: Pod, name: p}"
    path = tmp_path / "owned.yaml"
    path.write_text(f"apiVersion: v1\nkind: Node\nmetadata:\n  ownerReferences: [{owner}]")
    with pytest.raises(GanglineError, match=r"owned.yaml:4: metadata.ownerReferences\[0\].uid"):
        read_scenario(path)
