"""Queues and Jobs for tests on the real control plane, and checks on what the log says of them."""

from collections import Counter

from gangline_schemas import keys
from tests.support import scenario_manifests as manifests
from tests.support.waiting import eventually


def queue(name, **quotas):
    """A ClusterQueue and a LocalQueue of one name, and their flavor."""
    local = manifests.manifest("LocalQueue", name, spec={"clusterQueue": name})
    return [manifests.flavor("default"), manifests.cluster_queue(name, **quotas), local]


def job(name, queue, pods=1, *, ready_timeout=None, annotations=None, type="job", **fields):
    """Resources are per pod, and fields such as `ready_after` are the simulated kubelet's."""
    limits = manifests.take_resources(fields)
    behaviour = {key.replace("_", "-"): value for key, value in fields.items()}
    annotations = (annotations or {}) | (
        {keys.READY_TIMEOUT: ready_timeout} if ready_timeout else {}
    )
    body = manifests.job(
        name,
        queue,
        pods,
        resources={"limits": limits},
        annotations=annotations,
        type=type,
        **behaviour,
    )
    body["spec"]["template"]["spec"]["containers"][0]["image"] = "busybox"
    return body


def pod_phases(kubectl, name):
    pods = kubectl.list("pods", labels=f"job-name={name}")
    return sorted(pod["status"]["phase"] for pod in pods)


def delete_jobs_and_expect_all_quota_back(gangline):
    gangline.kubectl.run("delete", "jobs", "--all")
    with gangline.explaining():
        eventually(lambda: not gangline.ledger().gangs)
    balance = Counter()
    for _, fact in gangline.facts():
        for charge in fact.billing.charges if hasattr(fact, "billing") else ():
            balance[charge.flavor, charge.resource] += charge.amount
    assert set(balance.values()) == {0}
