"""Where a command's answer comes from. Each way imports what it needs only once it is chosen."""

from pathlib import Path

from gangline_api.client import Origin
from gangline_api.questions import A, Question
from gangline_log.connect import default_log_url, open_log
from gangline_log.urls import parse_log_url


async def answer(where: Origin, question: Question[A], *, everywhere: bool = False) -> A:
    """`everywhere` widens an answer from Workload objects, which is otherwise of one namespace."""
    if where.server:
        from gangline_api.client.remote import from_server

        return await from_server(where.server, question)
    if url := await log_url(where):
        from gangline_api.queries.catalog import ask
        from gangline_api.queries.source import Source

        async with open_log(url) as log, Source(log) as source:
            return await ask(source, question)

    from gangline_api.client.remote import from_cluster

    return await from_cluster(where, question, everywhere)


async def log_url(where: Origin) -> str | None:
    """The log that was named, or else the one that `gangline run` keeps on this machine."""
    if where.log:
        return where.log
    url = default_log_url()
    path = parse_log_url(url)
    if not (isinstance(path, Path) and path.exists()):
        return None
    return None if (where.kubeconfig or where.context) and await _is_foreign(where, url) else url


async def _is_foreign(where: Origin, url: str) -> bool:
    from gangline_kube.client import connect
    from gangline_kube.cluster import ClusterError
    from gangline_kube.resources import NAMESPACES
    from gangline_log.journal import ForeignLog, check_cluster

    async with connect(where.kubeconfig, where.context) as cluster, open_log(url) as log:
        try:
            system = await cluster.get(NAMESPACES, "", "kube-system")
            await check_cluster(log, system["metadata"]["uid"])
        except (ForeignLog, ClusterError):
            return True
    return False
