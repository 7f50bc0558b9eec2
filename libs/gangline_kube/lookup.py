"""Reads for which absence is an answer."""

from gangline_kube.cluster import Cluster, NotFound, Object, Resource


async def find(
    cluster: Cluster, resource: Resource, name: str, namespace: str = ""
) -> Object | None:
    try:
        return await cluster.get(resource, namespace, name)
    except NotFound:
        return None


async def find_all(
    cluster: Cluster, resource: Resource, *, labels: str = "", fields: str = ""
) -> list[Object]:
    """From every namespace, and empty when the resource is not served."""
    try:
        pages = cluster.list(resource, labels=labels, fields=fields)
        return [item async for page in pages for item in page.items]
    except NotFound:
        return []
