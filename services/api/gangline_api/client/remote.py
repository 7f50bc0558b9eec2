"""Answers for people who have no access to the log."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import aiohttp
import orjson
from pydantic import ValidationError
from yarl import URL

from gangline_api.client import Origin, workloads
from gangline_api.naming import namespace_in
from gangline_api.questions import API, PORT, A, AskStatus, AskWhy, BadQuestion, NotFound, Question
from gangline_kube.client import ApiCluster, NoCluster, connect
from gangline_kube.cluster import Refused
from gangline_kube.resources import PODS
from gangline_schemas.errors import GanglineError
from gangline_schemas.gangs import Ref
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_workloads.kinds import KINDS
from gangline_workloads.kinds.pod_members import group_of

POD_LABELS = "app.kubernetes.io/name=gangline,gangline.io/queries=true"
# The first question after a restart may have a month of history to read.
_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=5)
_FORWARD_S = 30
_POD_S = 5
_FORWARDING = re.compile(rb"Forwarding from (127\.0\.0\.1:\d+)")


class NoServer(GanglineError):
    """The query server cannot be reached, or what answers is not one."""


async def from_server(server: str, question: Question[A]) -> A:
    url = _checked(server)
    parameters = {k: str(v) for k, v in question.model_dump(exclude_defaults=True).items()}
    shown = url.with_user(None)
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.get(url / API.lstrip("/") / question.route, params=parameters) as response,
        ):
            body = await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise NoServer(f"the query server at {shown} does not answer ({cause})") from None
    with suppress(ValidationError, orjson.JSONDecodeError, KeyError, TypeError):
        if response.ok:
            return cast(A, question.answer.model_validate_json(body))
        refusal = NotFound if response.status == 404 else BadQuestion
        raise refusal(str(orjson.loads(body)["error"]))
    raise NoServer(f"{shown} is not a Gangline query server: it answers HTTP {response.status}")


def _checked(server: str) -> URL:
    with suppress(ValueError):
        url = URL(server if "://" in server else f"http://{server}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise GanglineError(f"--server must be a URL, such as http://127.0.0.1:{PORT}")


async def from_cluster(where: Origin, question: Question[A], everywhere: bool) -> A:
    async with on_cluster(where) as cluster:
        try:
            async with forwarded(cluster, where) as server:
                return await from_server(server, question)
        except NoServer:
            if (found := await _from_workloads(cluster, question, everywhere)) is None:
                raise
            return cast(A, found)


@asynccontextmanager
async def on_cluster(where: Origin) -> AsyncIterator[ApiCluster]:
    """It is the last way that is tried, so a failure names the others."""
    try:
        async with connect(where.kubeconfig, where.context) as cluster:
            yield cluster
    except (NoCluster, NoServer) as error:
        raise NoServer(f"{error}\nOr name a log with --log, or a server with --server.") from None


async def pod_group(where: Origin, namespace: str | None, name: str) -> Ref | None:
    """None too when the cluster does not say."""
    with suppress(GanglineError, TimeoutError):
        async with asyncio.timeout(_POD_S), connect(where.kubeconfig, where.context) as cluster:
            namespace = namespace or cluster.default_namespace
            return group_of(await cluster.get(PODS, namespace, name))
    return None


async def _from_workloads(cluster: ApiCluster, question: Question[Any], everywhere: bool) -> object:
    def scope(namespace: str | None) -> str:
        return namespace or ("" if everywhere else cluster.default_namespace)

    if isinstance(question, AskStatus) and not question.at:
        return await workloads.status(cluster, scope(question.namespace), question)
    if isinstance(question, AskWhy) and not question.at:
        namespace = question.namespace or namespace_in(question.gang, KINDS)
        return await workloads.why(cluster, scope(namespace), question)
    return None


@asynccontextmanager
async def forwarded(cluster: ApiCluster, where: Origin) -> AsyncIterator[str]:
    """The URL of the chart's query server, through kubectl."""
    pod = await _serving_pod(cluster)
    if (kubectl := shutil.which("kubectl")) is None:
        raise NoServer("reaching Gangline's pod needs kubectl, which is not on the PATH")
    flags = [f"--kubeconfig={where.kubeconfig}"] if where.kubeconfig else []
    flags += [f"--context={where.context}"] if where.context else []
    process = await asyncio.create_subprocess_exec(
        *(kubectl, *flags, "port-forward", "--address=127.0.0.1"),
        *(f"--namespace={SYSTEM_NAMESPACE}", f"pod/{pod}", f":{PORT}"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        assert process.stdout
        yield f"http://{await _forwarded_address(process.stdout)}"
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _forwarded_address(output: asyncio.StreamReader) -> str:
    said = f"no answer in {_FORWARD_S} s"
    with suppress(TimeoutError):
        async with asyncio.timeout(_FORWARD_S):
            async for line in output:
                if found := _FORWARDING.match(line):
                    return found[1].decode()
                said = line.decode(errors="replace").strip() or said
    raise NoServer(f"kubectl port-forward to Gangline's pod failed: {said}")


async def _serving_pod(cluster: ApiCluster) -> str:
    pages = cluster.list(PODS, SYSTEM_NAMESPACE, labels=POD_LABELS, fields="status.phase=Running")
    try:
        pods = [pod["metadata"] async for page in pages for pod in page.items]
    except Refused:
        raise NoServer("you may not reach Gangline's pod; ask for its viewer role") from None
    if not pods:
        raise NoServer(f"no pod in {SYSTEM_NAMESPACE} serves Gangline's queries")
    return str(min(pods, key=lambda pod: "deletionTimestamp" in pod)["name"])
