"""Jobs whose pods really run."""

from tests.containers.support.engine import BUSYBOX
from tests.support import gangs
from tests.support.waiting import eventually

# A container's first process ignores SIGTERM unless it has a handler.
UNTIL_TOLD = "trap 'exit 143' TERM; until [ -e /tmp/done ]; do sleep 0.2; done"


def job(name, queue, pods=2, script=UNTIL_TOLD, *, container=None, **fields):
    """Each pod runs a shell script. `container` adds to its container, or replaces fields."""
    body = gangs.job(name, queue, pods, **fields)
    [main] = body["spec"]["template"]["spec"]["containers"]
    main |= {"image": BUSYBOX, "command": ["sh", "-c", script], **(container or {})}
    return body


def pods_of(kubectl, name):
    return kubectl.list("pods", labels=f"job-name={name}")


def nodes_of(kubectl, name):
    return sorted(pod["spec"].get("nodeName", "") for pod in pods_of(kubectl, name))


def finish(kubectl, name):
    """Let the pods of `UNTIL_TOLD` succeed."""
    # A moment later, since the container's end would kill a command that had yet to return.
    later = "(sleep 1; touch /tmp/done) >/dev/null 2>&1 &"
    for pod in pods_of(kubectl, name):
        kubectl.run("exec", pod["metadata"]["name"], "--", "sh", "-c", later)


def delete_jobs(kubectl):
    kubectl.run("delete", "jobs,pods", "--all", "--wait=false")
    eventually(lambda: not kubectl.list("pods"), 120)
