"""The paths of the API group, with the discovery documents that the API server asks for."""

from collections.abc import Collection
from itertools import islice, starmap

from aiohttp import web
from aiohttp.typedefs import Handler

from gangline_api.queries.source import Source
from gangline_api.visibility.pending import item, pending
from gangline_kube.cluster import Object
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import ClusterQueue, LocalQueue

GROUP = "visibility.kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")
_DEFAULT_LIMIT, _MAX_LIMIT = 1000, 100_000
_MAX_DIGITS = 18
_REASONS = {400: "BadRequest", 403: "Forbidden", 404: "NotFound", 405: "MethodNotAllowed"}


def application(source: Source, proxies: Collection[str]) -> web.Application:
    """It must be served only to holders of a front-proxy certificate, of these names if any.

    That is the API server, which has authorized the user for the very path before it asks us.
    """

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        names = {value for part in subject for key, value in part if key == "commonName"}
        if proxies and names.isdisjoint(proxies):
            return _failure(403, "only the Kubernetes API server may ask this server")
        try:
            return await handler(request)
        except web.HTTPClientError as error:
            return _failure(error.status, error.text or error.reason)
        except GanglineError as error:
            return _failure(503, str(error))

    async def summary(request: web.Request) -> web.Response:
        namespace, name = request.match_info.get("namespace"), request.match_info["name"]
        offset = _number(request, "offset")
        limit = min(_number(request, "limit") or _DEFAULT_LIMIT, _MAX_LIMIT)
        async with source.turn():
            state_at = await source.state_at()
            local = state_at.policies.get(LocalQueue, f"{namespace}/{name}")
            queue = state_at.policies.get(ClusterQueue, local.cluster_queue if local else name)
            known = local if namespace else queue
            only = local.name if local else None
            found = pending(state_at, queue.name, only) if known and queue else ()
            items = list(starmap(item, islice(found, offset, offset + limit)))
        if known is None:
            kind = "localqueue" if namespace else "clusterqueue"
            raise web.HTTPNotFound(text=f'{kind}.{GROUP} "{name}" not found')
        version = f"{GROUP}/{request.match_info['version']}"
        head = {"apiVersion": version, "kind": "PendingWorkloadsSummary", "metadata": {}}
        return web.json_response(head | {"items": items})

    app = web.Application(middlewares=[guard])
    root = f"/apis/{GROUP}/{{version:{'|'.join(VERSIONS)}}}"
    app.router.add_get(root, _resources)
    app.router.add_get(root + "/clusterqueues/{name}/pendingworkloads", summary)
    app.router.add_get(
        root + "/namespaces/{namespace}/localqueues/{name}/pendingworkloads", summary
    )
    return app


async def _resources(request: web.Request) -> web.Response:
    """The queues themselves take no verb, so a namespace's deletion has nothing to ask here."""
    resources: list[Object] = []
    for kind, namespaced in (("ClusterQueue", False), ("LocalQueue", True)):
        shared = {"namespaced": namespaced, "singularName": ""}
        resources += (
            shared | {"name": f"{kind.lower()}s", "kind": kind, "verbs": []},
            shared
            | {"name": f"{kind.lower()}s/pendingworkloads", "verbs": ["get"]}
            | {"kind": "PendingWorkloadsSummary"},
        )
    version = f"{GROUP}/{request.match_info['version']}"
    head = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version}
    return web.json_response(head | {"resources": resources})


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name, "0")
    if not (text.isascii() and text.isdecimal()):
        raise web.HTTPBadRequest(text=f"{name} is {text[:40]!r}; write a whole number, 0 or more")
    return int(text) if len(text) <= _MAX_DIGITS else 10**_MAX_DIGITS


def _failure(code: int, message: str) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    reason = _REASONS.get(code, "ServiceUnavailable")
    return web.json_response(status | {"reason": reason, "message": message}, status=code)
