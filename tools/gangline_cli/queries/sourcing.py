"""Where a command's answer comes from. Each way imports what it needs only once it is chosen."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gangline_cli.options import Scope, Where
from gangline_cli.queries.naming import pod_in
from gangline_cli.queries.questions import (
    A,
    AboutGang,
    BadQuestion,
    NotFound,
    Question,
    explain_invalid,
)
from gangline_log.connect import default_log_url, open_log
from gangline_log.urls import parse_log_url
from gangline_schemas.errors import GanglineError


def asked(where: Where, kind: type[Question[A]], *, everywhere: bool = False, **asks: Any) -> A:
    """For a command: the answer, from outside any event loop."""
    try:
        question = kind(**asks)
    except ValidationError as error:
        raise BadQuestion(explain_invalid(error)) from None
    return asyncio.run(answer(where, question, everywhere=everywhere))


def asked_about(name: str, scope: Scope, where: Where, kind: type[AboutGang[A]], **asks: Any) -> A:
    if not scope.all_namespaces:
        asks |= {"namespace": scope.namespace} if scope.namespace else {"home": _home(where)}
    ask = partial(asked, where, kind, everywhere=scope.all_namespaces, **asks)
    try:
        return ask(gang=name)
    except NotFound:
        # A pod that waits for admission is not in the log, so only the cluster knows its group.
        if pod := pod_in(name):
            from gangline_cli.queries.remote import pod_group

            if group := asyncio.run(pod_group(where, pod[0] or scope.namespace, pod[1])):
                return ask(gang=str(group))
        raise


async def answer(where: Where, question: Question[A], *, everywhere: bool = False) -> A:
    """`everywhere` widens an answer from Workload objects, which is otherwise of one namespace."""
    if where.server:
        from gangline_cli.queries.remote import from_server

        return await from_server(where.server, question)
    if url := await log_url(where):
        from gangline_cli.queries.catalog import ask
        from gangline_cli.queries.source import Source

        async with open_log(url) as log, Source(log) as source:
            return await ask(source, question)

    from gangline_cli.queries.remote import from_cluster

    return await from_cluster(where, question, everywhere)


async def log_url(where: Where) -> str | None:
    """The log that was named, or else the one that `gangline run` keeps on this machine."""
    if where.log:
        return where.log
    url = default_log_url()
    path = parse_log_url(url)
    if not (isinstance(path, Path) and path.exists()):
        return None
    return None if (where.kubeconfig or where.context) and await _is_foreign(where, url) else url


async def _is_foreign(where: Where, url: str) -> bool:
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


def _home(where: Where) -> str:
    """The namespace of the kubeconfig's context. A log can be read with no kubeconfig at all."""
    from gangline_kube.kubeconfig import context_namespace

    with suppress(GanglineError):
        return context_namespace(where.kubeconfig, where.context)
    return "default"
