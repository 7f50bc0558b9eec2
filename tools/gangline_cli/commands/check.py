"""`gangline check`: what is wrong with manifests, before they are submitted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import Format, Output, Where, grouped, print_json

if TYPE_CHECKING:
    from gangline_check import CheckContext, ClusterObjects, Finding
    from gangline_schemas.documents import Document

_CLUSTER_TIMEOUT_S = 30


@grouped
def check(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    offline: Annotated[bool, typer.Option("--offline", help="Do not ask the cluster.")] = False,
    *,
    where: Where,
    output: Output = Format.TEXT,
) -> None:
    """Find mistakes in manifests before they are submitted. Exits 1 on an error."""
    from dataclasses import asdict

    from gangline_check import CheckContext, check_documents
    from gangline_check.sources import read_paths
    from gangline_ledger.wording import counted

    documents, unreadable = read_paths(paths)
    cluster, scope = (None, "no cluster was asked") if offline else _ask(where, documents)
    findings = sorted([*unreadable, *check_documents(documents, cluster)])
    if not offline and (cluster or where.log or where.server):
        notes, lacking = _forecast(CheckContext(documents, cluster), findings, where)
        findings, scope = sorted([*findings, *notes]), scope + lacking
    errors = sum(each.severity == "error" for each in findings)
    warnings = sum(each.severity == "warning" for each in findings)
    if output is Format.JSON:
        report = {"objects": len(documents), "errors": errors, "warnings": warnings}
        reach = {"clusterChecked": cluster is not None, "message": scope}
        print_json(report | reach | {"findings": [asdict(each) for each in findings]})
    else:
        counts = counted(errors, "error"), counted(warnings, "warning")
        summary = f"{' and '.join(counts)} in {counted(len(documents), 'object')}; {scope}."
        print(*findings, summary, sep="\n")
    if errors:
        raise typer.Exit(1)


def _forecast(
    around: "CheckContext", findings: "list[Finding]", where: Where
) -> "tuple[list[Finding], str]":
    """The notes, or else what to tell the user. The other findings stand without them."""
    from gangline_cli.prospects import prospects
    from gangline_schemas.errors import GanglineError

    try:
        return list(prospects(around, findings, where)), ""
    except GanglineError as error:
        return [], f"; no start was estimated: {str(error).splitlines()[0].rstrip('.')}"


def _ask(where: Where, documents: "list[Document]") -> tuple["ClusterObjects | None", str]:
    """The cluster's objects if it answers, and what to tell the user about that."""
    import asyncio

    from gangline_check.context import read_cluster
    from gangline_check.refusals import try_pods
    from gangline_kube.client import connect
    from gangline_kube.cluster import ClusterError
    from gangline_kube.kubeconfig import NoCluster

    async def read() -> tuple["ClusterObjects", str]:
        async with (
            asyncio.timeout(_CLUSTER_TIMEOUT_S),
            connect(where.kubeconfig, where.context) as cluster,
        ):
            found = await read_cluster(cluster, cluster.default_namespace)
            if found.by_kind.get("ResourceSlice"):
                found.kubernetes_minor = await cluster.minor_version()
            await try_pods(cluster, documents, found)
        hidden = ", ".join(sorted(found.forbidden))
        return found, f"checked against {cluster}" + (f", except for {hidden}" if hidden else "")

    try:
        return asyncio.run(read())
    except TimeoutError:
        return None, f"the cluster was not checked: no answer in {_CLUSTER_TIMEOUT_S} s"
    except (NoCluster, ClusterError) as error:
        if where.context and isinstance(error, NoCluster):
            raise
        return None, f"the cluster was not checked: {str(error).partition('. ')[0].rstrip('.')}"
