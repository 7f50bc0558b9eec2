"""The controller of the check in queue.yaml, with a person as its judgement. It runs kubectl.

python approve.py open                         Marks the check Active, so that its queue admits.
python approve.py list                         Shows the Workloads that wait for an answer.
python approve.py yes NAMESPACE/WORKLOAD       Lets one start.
python approve.py no NAMESPACE/WORKLOAD [WHY]  Deactivates it.
"""

import json
import subprocess
import sys
from datetime import UTC, datetime

CHECK = "approval"
STATES = {"yes": "Ready", "no": "Rejected"}


def kubectl(*args: str) -> dict:
    done = subprocess.run(["kubectl", *args, "-o", "json"], stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.returncode)


def patch_status(patch: dict, *target: str) -> None:
    kubectl("patch", *target, "--subresource=status", "--type=merge", "-p", json.dumps(patch))


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def entry_of(workload: dict) -> dict:
    entries = workload.get("status", {}).get("admissionChecks", [])
    return next((entry for entry in entries if entry["name"] == CHECK), {})


def answer(state: str, namespace: str, name: str, why: str) -> None:
    workload = kubectl("get", "workload", name, "-n", namespace)
    if not (entry := entry_of(workload)):
        sys.exit(f"Workload {namespace}/{name} has no check {CHECK}.")
    entry.update(state=state, message=why, lastTransitionTime=now())
    # With the version that was read, the answer cannot land on a later attempt.
    unchanged = {"resourceVersion": workload["metadata"]["resourceVersion"]}
    status = {"admissionChecks": workload["status"]["admissionChecks"]}
    patch_status({"metadata": unchanged, "status": status}, "workload", name, "-n", namespace)


match sys.argv[1:]:
    case ["open"]:
        active = {"type": "Active", "status": "True", "reason": "Open", "lastTransitionTime": now()}
        patch_status({"status": {"conditions": [active]}}, "admissioncheck", CHECK)
    case ["list"]:
        for item in kubectl("get", "workloads", "--all-namespaces")["items"]:
            if entry_of(item).get("state") == "Pending":
                print("{namespace}/{name}".format(**item["metadata"]))
    case [("yes" | "no") as word, target, *why] if target.count("/") == 1:
        answer(STATES[word], *target.split("/"), " ".join(why))
    case _:
        sys.exit(__doc__)
