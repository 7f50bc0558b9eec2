"""Writes that say what they change, and in a dry run only say it."""

from collections.abc import Callable
from contextlib import suppress

from gangline_kube.client import ApiCluster
from gangline_kube.cluster import NotFound, Object, Patch, Resource
from gangline_kube.lookup import find


class Changes:
    """The writes of one install or uninstall."""

    def __init__(self, cluster: ApiCluster, say: Callable[[str], None], *, dry_run: bool) -> None:
        self.cluster = cluster
        self.say = say
        self.dry_run = dry_run
        self.count = 0

    def announce(self, verb: str, what: str) -> bool:
        """Whether to go on and do it."""
        self.count += 1
        self.say(f"would {verb} {what}" if self.dry_run else f"{verb} {what}")
        return not self.dry_run

    async def live(self, resource: Resource, body: Object) -> Object | None:
        return await find(self.cluster, resource, *_name_and_namespace(body))

    async def apply(self, resource: Resource, body: Object) -> None:
        live = await self.live(resource, body)
        if live and _same(live, await self.cluster.apply(resource, body, dry_run=True)):
            return
        if self.announce("update" if live else "create", describe(body)):
            await self.cluster.apply(resource, body)

    async def replace(self, resource: Resource, live: Object, body: Object, verb: str) -> None:
        if _same(live, await self.cluster.replace(resource, body, dry_run=True)):
            return
        if self.announce(verb, describe(body)):
            await self.cluster.replace(resource, body)

    async def patch(self, resource: Resource, live: Object, patch: Patch) -> None:
        """Unannounced, for the many objects of one announced change."""
        name, namespace = _name_and_namespace(live)
        with suppress(NotFound):
            await self.cluster.patch(resource, namespace, name, patch)

    async def delete(self, resource: Resource, live: Object) -> None:
        name, namespace = _name_and_namespace(live)
        if self.announce("delete", describe(live)):
            with suppress(NotFound):
                await self.cluster.delete(resource, namespace, name)


def describe(body: Object) -> str:
    name, namespace = _name_and_namespace(body)
    return f"{body['kind']} {namespace}/{name}" if namespace else f"{body['kind']} {name}"


def _name_and_namespace(body: Object) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"].get("namespace", "")


def _same(one: Object, other: Object) -> bool:
    return _content(one) == _content(other)


def _content(body: Object) -> Object:
    metadata = {key: body["metadata"].get(key) for key in ("labels", "annotations")}
    return body | {"metadata": metadata, "status": None}
