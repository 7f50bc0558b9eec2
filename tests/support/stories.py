"""Admission stories recorded from Kueue v0.19.2, and the objects that each one assumes."""

import json
from pathlib import Path

KUEUE = "kueue.x-k8s.io/v1beta2"


def _read(name):
    lines = (Path(__file__).parents[1] / "data" / name).read_text().splitlines()
    return [json.loads(line) for line in lines]


STORIES = _read("kueue-stories.jsonl")
# One that Kueue never settled ends at that step, whose `running` is null.
FAIR_SHARING_STORIES = _read("kueue-fair-sharing-stories.jsonl")
# Each step has how long it really lasted. `running` is null where two recordings disagreed.
USAGE_STORIES = _read("kueue-admission-fair-sharing-stories.jsonl")

CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "waitForPodsReady": {"timeout": "10h", "blockAdmission": False},
}
FAIR_SHARING = CONFIGURATION | {
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
}
FLAVORS = [
    {
        "apiVersion": KUEUE,
        "kind": "ResourceFlavor",
        "metadata": {"name": name},
        "spec": {"nodeLabels": {"tier": name}},
    }
    for name in ("reserved", "spot")
]


def priority_classes(*stories):
    values = {step["priority"] for story in stories for step in story["steps"] if "submit" in step}
    return [
        {
            "apiVersion": KUEUE,
            "kind": "WorkloadPriorityClass",
            "metadata": {"name": f"p{value}"},
            "value": value,
        }
        for value in sorted(values)
    ]


def job(story, step):
    labels = {
        "kueue.x-k8s.io/queue-name": step["queue"],
        "kueue.x-k8s.io/priority-class": f"p{step['priority']}",
    }
    resources = {"limits": {"nvidia.com/gpu": step["gpusPerPod"]}}
    if "cpusPerPod" in step:
        resources["limits"]["cpu"] = step["cpusPerPod"]
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "pause", "resources": resources}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": step["submit"], "namespace": story["name"], "labels": labels},
        "spec": {
            "parallelism": step["pods"],
            "completions": step["pods"],
            "template": {"spec": pod},
        },
    }


def running(jobs):
    """Every unfinished, unsuspended Job, with its flavor."""
    return {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]["nodeSelector"]["tier"]
        for each in jobs
        if not each["spec"].get("suspend") and not (each.get("status") or {}).get("completionTime")
    }
