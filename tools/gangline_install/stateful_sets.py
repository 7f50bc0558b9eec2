"""Put the queue label in the templates of Kueue's StatefulSets, and restart none of their pods.

Kueue labelled the pods one by one. A new template is a new revision, so updates are switched off
until the running pods have been relabelled as being of it. An annotation says how to resume.
"""

import asyncio

import orjson

from gangline_install.changes import Changes, describe
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import ClusterError, Object, Resource
from gangline_kube.lookup import find_all
from gangline_kube.objects import annotations_of, dig, labels_of
from gangline_kube.resources import PODS
from gangline_schemas.keys import QUEUE
from gangline_schemas.kinds import STATEFUL_SET
from gangline_workloads.hold import HoldSettings
from gangline_workloads.hold.carrying import CARRIED

_STATEFUL_SETS = Resource("apps/v1", STATEFUL_SET.kind, STATEFUL_SET.plural)
_RESUME = "gangline.io/resume-updates"
_REVISION = "controller-revision-hash"
_CONTROLLER_S = 60


async def label_templates(changes: Changes, settings: HoldSettings) -> None:
    if not settings.holds(STATEFUL_SET):
        return
    for live in await find_all(changes.cluster, _STATEFUL_SETS, labels=QUEUE):
        to_do = QUEUE not in labels_of(live["spec"]["template"]) or _RESUME in annotations_of(live)
        what = f"the template of {describe(live)}, with no restart"
        if to_do and changes.announce("label", what):
            await _label(changes, live)


async def _label(changes: Changes, live: Object) -> None:
    cluster = changes.cluster
    if _RESUME not in annotations_of(live):
        await changes.patch(_STATEFUL_SETS, live, _pause(await _observed(cluster, live)))
    live = await _observed(cluster, live)
    strategy, revision = orjson.loads(annotations_of(live)[_RESUME])
    relabel = {"metadata": {"labels": {_REVISION: live["status"]["updateRevision"]}}}
    for pod in await _pods_at(cluster, live, revision):
        await changes.patch(PODS, pod, relabel)
    await _observed(cluster, live)
    resume = {"metadata": {"annotations": {_RESUME: None}}, "spec": {"updateStrategy": strategy}}
    await changes.patch(_STATEFUL_SETS, live, resume)


def _pause(live: Object) -> Object:
    before = orjson.dumps([live["spec"]["updateStrategy"], live["status"]["updateRevision"]])
    carried = {key: value for key, value in labels_of(live).items() if key in CARRIED}
    return {
        "metadata": {"annotations": {_RESUME: before.decode()}},
        "spec": {
            "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
            "template": {"metadata": {"labels": carried}},
        },
    }


async def _observed(cluster: ApiCluster, stale: Object) -> Object:
    """The StatefulSet, once its controller has seen its spec and the labels of its pods."""
    meta, deadline = stale["metadata"], asyncio.get_running_loop().time() + _CONTROLLER_S
    while asyncio.get_running_loop().time() < deadline:
        live = await cluster.get(_STATEFUL_SETS, meta["namespace"], meta["name"])
        if dig(live, "status", "observedGeneration") == live["metadata"]["generation"]:
            updated = await _pods_at(cluster, live, live["status"]["updateRevision"])
            if live["status"].get("updatedReplicas", 0) >= len(updated):
                return live
        await asyncio.sleep(0.1)
    raise ClusterError(
        f"The controller of {describe(stale)} has not caught up after {_CONTROLLER_S} s. "
        "Check kube-controller-manager, then run `gangline install` again."
    )


async def _pods_at(cluster: ApiCluster, live: Object, revision: str) -> list[Object]:
    pages = cluster.list(PODS, live["metadata"]["namespace"], labels=f"{_REVISION}={revision}")
    return [
        p async for page in pages for p in page.items if "deletionTimestamp" not in p["metadata"]
    ]
