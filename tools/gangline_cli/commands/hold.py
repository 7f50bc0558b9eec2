"""`gangline hold` and `gangline release`, which need rights on the workload and nothing else."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from gangline_cli.options import Context, GangName, Kubeconfig, Namespace, grouped
from gangline_schemas import keys
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_kube.cluster import Cluster, Object
    from gangline_schemas.gangs import Ref
    from gangline_workloads.kinds import Kind


@dataclass(frozen=True)
class Target:
    """The namespace and the cluster that a gang is in."""

    namespace: Namespace = None
    kubeconfig: Kubeconfig = None
    context: Context = None


@grouped
def hold(job: GangName, target: Target) -> None:
    """Keep a gang out of the queue until it is released. A running one is stopped."""
    ref = _annotate(job, target, {keys.HOLD: "true"})
    typer.echo(f"{ref} is held; `gangline release` queues it again.")


@grouped
def release(job: GangName, target: Target) -> None:
    """Queue a gang again that was held, or that Gangline deactivated."""
    from datetime import UTC, datetime

    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    ref = _annotate(job, target, {keys.HOLD: None, keys.RELEASE: now})
    typer.echo(f"{ref} is released.")


def _annotate(job: str, target: Target, annotations: dict[str, str | None]) -> "Ref":
    import asyncio

    from gangline_kube.client import connect
    from gangline_workloads.kinds.replica_kinds import Replicas

    async def write() -> "Ref":
        async with connect(target.kubeconfig, target.context) as cluster:
            own = await _declared(cluster) if "/" in job else []
            kind, ref = _named(job, target.namespace or cluster.default_namespace, own)
            live = await _queued(cluster, kind, ref)
            if isinstance(kind, Replicas) and kind.name == "StatefulSet":
                mark = {"metadata": {"annotations": annotations}}
                await cluster.patch(kind.parents, ref.namespace, ref.name, mark)
                return ref
            if annotations[keys.HOLD] and kind.resource.kind == "Pod":
                _refuse_if_started(kind, ref, live)
            # A pod group is no object of its own, so each of its pods carries the mark.
            for metadata in (each["metadata"] for each in live.get("items", [live])):
                patch = {"metadata": {"uid": metadata["uid"], "annotations": annotations}}
                await cluster.patch(kind.resource, ref.namespace, metadata["name"], patch)
            return ref

    return asyncio.run(write())


def _refuse_if_started(kind: "Kind", ref: "Ref", live: "Object") -> None:
    """A hold promises a way back, and a stopped pod has none."""
    if kind.project(live).status.active:
        raise GanglineError(
            f"{ref} has started, and a pod cannot be suspended, so a hold would delete it for good."
            " To end it, use `kubectl delete pod`."
        )


async def _declared(cluster: "Cluster") -> list["Kind"]:
    """None for a user who may not read the configuration."""
    from contextlib import suppress

    from gangline_kube.lookup import find
    from gangline_kube.resources import CONFIG_MAPS
    from gangline_schemas.api.configuration import parse_configuration
    from gangline_workloads.kinds import declared_kind

    with suppress(GanglineError):
        stored = await find(cluster, CONFIG_MAPS, keys.CONFIG_MAP, keys.SYSTEM_NAMESPACE) or {}
        settings = parse_configuration(stored.get("data", {}).get(keys.CONFIG_KEY, ""))
        return list(map(declared_kind, settings.kinds or ()))
    return []


def _named(text: str, namespace: str, declared: list["Kind"]) -> tuple["Kind", "Ref"]:
    """A name with no kind is a Job's, since its user may have no right to look for others."""
    from gangline_api.naming import is_kind, maker_in, no_such, not_a_gang
    from gangline_schemas.gangs import Ref
    from gangline_workloads.kinds import KINDS

    if maker := maker_in(text):
        raise GanglineError(f"{not_a_gang(maker)}; name one of those, as `gangline status` does")
    *scopes, name = text.split("/")
    kinds = KINDS | {each.name: each for each in declared}
    kind = next((kind for kind in kinds if scopes and is_kind(scopes[-1], kind)), None)
    namespaces = scopes[:-1] if kind else scopes
    if len(namespaces) > 1:
        raise no_such("kind of gang", scopes[-1], map(str.lower, kinds))
    if not all([*scopes, name]):
        raise GanglineError(f"{text!r} names no gang; write NAME or KIND/NAME")
    ref = Ref(kind=kind or "Job", namespace=next(iter(namespaces), namespace), name=name)
    return kinds[ref.kind], ref


async def _queued(cluster: "Cluster", kind: "Kind", ref: "Ref") -> "Object":
    from contextlib import suppress

    from gangline_api.naming import no_such
    from gangline_kube.cluster import ClusterError
    from gangline_watcher.workloads import is_managed

    if (live := await kind.read(cluster, ref)) is None:
        others: list[str] = []
        with suppress(ClusterError):
            pages = cluster.list(kind.resource, ref.namespace, labels=keys.QUEUE)
            others = [each["metadata"]["name"] async for page in pages for each in page.items]
        raise no_such(ref.kind, ref.name, others, f" in namespace {ref.namespace}")
    if not is_managed(live):
        raise GanglineError(
            f"{ref} is not a gang: it has no label {keys.QUEUE}, or its owner is one"
        )
    if kind.project(live).status.outcome:
        raise GanglineError(f"{ref} has finished, so there is nothing to hold or release")
    return live
