"""Serves the pending-workloads API over TLS, to the Kubernetes API server alone.

The API server proves itself with its front-proxy certificate, whose authority it publishes in a
ConfigMap. The server begins again whenever that changes.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

import structlog

from gangline_api.queries.source import Source
from gangline_api.server import serve_app
from gangline_api.visibility.routes import application
from gangline_kube.cluster import Change, Cluster, Page
from gangline_kube.resources import CONFIG_MAPS
from gangline_kube.watching import follow
from gangline_process.process import Process
from gangline_runtime.addresses import Address
from gangline_runtime.tasks import run_together
from gangline_schemas.errors import GanglineError
from gangline_workloads.hold.certificates import self_signed

_PUBLISHED = "extension-apiserver-authentication"

# An authority's certificates, and the names that it may vouch for. None named means any.
_Trust = tuple[str, tuple[str, ...]]


async def serve_visibility(process: Process, address: Address) -> None:
    trust: list[_Trust] = []
    changed = asyncio.Event()

    async def watch() -> None:
        async for latest in _trust(process.cluster):
            if [latest] != trust:
                trust[:] = [latest]
                changed.set()

    async def serve(source: Source) -> None:
        await changed.wait()
        process.waits("visibility")
        while True:
            changed.clear()
            authority, names = trust[0]
            serving = serve_app(application(source, names), *address, tls=_context(authority))
            await run_together(serving, changed.wait())
            structlog.get_logger().info("the API server's front-proxy authority has changed")

    process.waits("visibility", f"the ConfigMap kube-system/{_PUBLISHED}")
    async with process.opened_log() as log, Source(log) as source:
        await run_together(watch(), serve(source))


async def _trust(cluster: Cluster) -> AsyncIterator[_Trust]:
    fields = f"metadata.name={_PUBLISHED}"
    async for event in follow(cluster, CONFIG_MAPS, "kube-system", fields=fields):
        items = event.items if isinstance(event, Page) else []
        if isinstance(event, Change) and event.type in ("ADDED", "MODIFIED"):
            items = [event.object]
        for data in (each.get("data") or {} for each in items):
            if not (authority := data.get("requestheader-client-ca-file")):
                raise GanglineError(
                    "The API server has no --requestheader-client-ca-file, so it cannot serve "
                    "aggregated APIs. Set that, or turn the pending-workloads API off."
                )
            yield (
                authority,
                tuple(json.loads(data.get("requestheader-allowed-names") or "[]") or ()),
            )


def _context(authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authority)
    with NamedTemporaryFile() as file:
        file.write(b"".join(self_signed("gangline-visibility", datetime.now(UTC))))
        file.flush()
        context.load_cert_chain(file.name)
    return context
