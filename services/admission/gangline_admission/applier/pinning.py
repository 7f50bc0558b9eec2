"""Gives a gang's gated pods their nodes, a few at a time."""

import asyncio
from collections.abc import Iterator, Mapping

from gangline_kube.cluster import Cluster, Conflict, NotFound, Object
from gangline_kube.lookup import find
from gangline_kube.resources import PODS
from gangline_ledger.gang import Gang
from gangline_schemas import keys
from gangline_schemas.gangs import Pin
from gangline_workloads import steering

_AT_ONCE = 8


async def pods_of(cluster: Cluster, gang: Gang) -> list[Object]:
    labels = f"{keys.GANG}={gang.uid},{keys.ATTEMPT}={gang.attempt}"
    pages = cluster.list(PODS, gang.ref.namespace, labels=labels)
    return [pod async for page in pages for pod in page.items]


async def find_pods(cluster: Cluster, gang: Gang, names: Mapping[str, str]) -> dict[str, Object]:
    """By uid, those of a gang's pods that still exist. One that Kueue started lacks our labels."""
    pods = await pods_of(cluster, gang)
    if gang.elastic and not pods:
        found = [await find(cluster, PODS, name, gang.ref.namespace) for name in names.values()]
        pods = list(filter(None, found))
    return {pod["metadata"]["uid"]: pod for pod in pods if pod["metadata"]["uid"] in names}


async def pin_all(cluster: Cluster, gang: Gang) -> None:
    live = await find_pods(cluster, gang, {pin.uid: pin.name for pin in gang.pins})
    todo = iter([(live[pin.uid], pin) for pin in gang.pins if pin.uid in live])
    lanes = (_pin_each(cluster, gang, todo) for _ in range(_AT_ONCE))
    for error in await asyncio.gather(*lanes, return_exceptions=True):
        if error:
            raise error


async def _pin_each(cluster: Cluster, gang: Gang, todo: Iterator[tuple[Object, Pin]]) -> None:
    """One pod's conflict is raised only after the others have had their turn."""
    pieces = {(piece.pod_set, piece.span): piece for piece in gang.slices}
    conflict = None
    for pod, pin in todo:
        try:
            if piece := pieces.get((pin.pod_set, pin.span)):
                await steering.pin(cluster, pod, pin, piece)
        except NotFound:
            continue
        except Conflict as error:
            conflict = error
    if conflict:
        raise conflict
