from math import inf

import pytest

from gangline_stack.pod_behaviour import PREFIX, Step, next_step, node_lost_step


def pod(status=None, **annotations):
    return {
        "metadata": {
            "annotations": {PREFIX + k.replace("_", "-"): v for k, v in annotations.items()}
        },
        "spec": {"containers": [{"name": "main", "image": "none"}]},
        "status": status or {"phase": "Pending"},
    }


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


@pytest.mark.parametrize(
    ("annotations", "now_ms", "phase", "ready", "wake_ms"),
    [
        ({}, 0, "Running", True, inf),
        ({"ready_after": "2s"}, 1999, "Running", False, 2000),
        ({"ready_after": "2s"}, 2000, "Running", True, inf),
        ({"ready_after": "Never"}, 10**9, "Running", False, inf),
        ({"unready_after": "1m"}, 0, "Running", True, 60_000),
        ({"unready_after": "1m"}, 60_000, "Running", False, inf),
        ({"run_for": "1.5s"}, 1499, "Running", True, 1500),
        ({"run_for": "1.5s"}, 1500, "Succeeded", False, inf),
        ({"run_for": "2s", "fail_after": "1s"}, 5000, "Failed", False, inf),
        ({"run_for": "1s", "fail_after": "2s"}, 5000, "Succeeded", False, inf),
    ],
)
def test_annotations_set_a_pods_course(annotations, now_ms, phase, ready, wake_ms):
    step = next_step(pod(**annotations), now_ms, started_ms=0)
    assert step.status["phase"] == phase
    assert conditions(step.status)["Ready"] == str(ready)
    assert (step.remove, step.wake_ms) == (False, wake_ms)


def course(body, until_ms):
    """Each status that it is given: the second, phase, readiness, state and restarts."""
    now_ms = 0
    while now_ms <= until_ms:
        step = next_step(body, now_ms, started_ms=0)
        body["status"] = step.status
        [main] = step.status["containerStatuses"]
        [state] = main["state"]
        yield now_ms / 1000, step.status["phase"], main["ready"], state, main["restartCount"]
        now_ms = step.wake_ms


def test_containers_exit_a_second_before_their_pod_ends():
    assert list(course(pod(run_for="5s"), 10_000)) == [
        (0, "Running", True, "running", 0),
        (4, "Running", False, "terminated", 0),
        (5, "Succeeded", False, "terminated", 0),
    ]


def test_a_failing_container_is_restarted_in_place_with_a_growing_backoff():
    body = pod(fail_after="2s")
    body["spec"]["restartPolicy"] = "OnFailure"
    assert list(course(body, 40_000)) == [
        (0, "Running", True, "running", 0),
        (2, "Running", False, "terminated", 0),
        (3, "Running", True, "running", 1),
        (5, "Running", False, "waiting", 1),
        (15, "Running", True, "running", 2),
        (17, "Running", False, "waiting", 2),
        (37, "Running", True, "running", 3),
        (39, "Running", False, "waiting", 3),
    ]


def test_a_settled_pod_is_not_written_again():
    running = next_step(pod(), 0, started_ms=0).status
    assert next_step(pod(running), 5000, started_ms=0) == Step()


def test_a_finished_pod_stays_finished_when_its_annotation_is_removed():
    succeeded = next_step(pod(run_for="1s"), 61_000, started_ms=60_000).status
    times = succeeded["containerStatuses"][0]["state"]["terminated"]
    assert times["startedAt"] == succeeded["startTime"] == "1970-01-01T00:01:00Z"
    assert times["finishedAt"] == "1970-01-01T00:01:01Z"
    assert next_step(pod(succeeded), 62_000, started_ms=60_000) == Step()


def test_termination_counts_from_the_deletion():
    deleted = pod(terminate_after="3s")
    deleted["metadata"] |= {"deletionTimestamp": "set", "deletionGracePeriodSeconds": 30}
    lingering = next_step(deleted, 12_999, started_ms=0, deleted_ms=10_000)
    assert (lingering.remove, lingering.wake_ms) == (False, 13_000)
    ended = next_step(deleted, 13_000, started_ms=0, deleted_ms=10_000)
    assert (ended.remove, ended.status["phase"]) == (True, "Failed")


def test_a_lost_node_fails_its_pod_as_a_disruption():
    step = node_lost_step(pod(terminate_after="never"), 1000, started_ms=0)
    assert (step.remove, step.status["phase"]) == (True, "Failed")
    assert conditions(step.status)["DisruptionTarget"] == "True"


@pytest.mark.parametrize("annotations", [{"run_for": "soon"}, {"runfor": "1s"}])
def test_a_bad_annotation_is_named_on_the_pod(annotations):
    bad = pod(**annotations)
    [key] = bad["metadata"]["annotations"]
    status = next_step(bad, 0, started_ms=0).status
    assert key in status["message"]
    assert "phase" not in status
