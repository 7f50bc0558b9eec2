"""The real Cluster: plain JSON over HTTP, with a timeout on every request."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from gangline_kube.cluster import (
    Change,
    ClusterError,
    NotFound,
    Object,
    Page,
    Patch,
    Resource,
    Unreachable,
    failure,
)
from gangline_kube.kubeconfig import Access, NoCluster, load_access
from gangline_kube.outages import Outages
from gangline_schemas.keys import FIELD_MANAGER

__all__ = ["ApiCluster", "NoCluster", "connect"]

PAGE_SIZE = 500
_WATCH_S = 240
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
# Bookmarks arrive each minute, so a longer silence is a dead connection.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_S + 30, sock_connect=5, sock_read=90)
_CREDENTIALS_TIMEOUT_S = 120  # An exec plugin may wait for a login in a browser.
_ATTEMPTS = 4
_MAX_RETRY_AFTER_S = 10
_JSON = "application/json"
_NETWORK_ERRORS = (aiohttp.ClientError, OSError, orjson.JSONDecodeError)
_WRITE = f"?fieldManager={FIELD_MANAGER}"
_DRY_RUN = "&dryRun=All"
_SELF_REVIEWS = Resource(
    "authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False
)


@asynccontextmanager
async def connect(
    kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator["ApiCluster"]:
    """Raises NoCluster without a usable kubeconfig. It sends no request itself."""
    access = await load_access(kubeconfig, context)
    async with aiohttp.ClientSession(
        # Callers bound their own concurrency, and a pool limit would let watches starve writes.
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Accept": _JSON, "User-Agent": "gangline"},
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding",),
    ) as session:
        yield ApiCluster(session, access, kubeconfig)


class ApiCluster:
    """A connection to a real API server."""

    def __init__(
        self, session: aiohttp.ClientSession, access: Access, kubeconfig: str | None
    ) -> None:
        self.server = access.server
        self.default_namespace = access.namespace
        self.outages = Outages()
        self._session, self._access, self._kubeconfig = session, access, kubeconfig
        self._renewing = asyncio.Lock()

    def __str__(self) -> str:
        return self.server

    async def list(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Page]:
        path, token = _path(resource, namespace), ""
        while True:
            query = _query(labels, fields, {"limit": PAGE_SIZE, "continue": token})
            listing = await self.request("GET", path + query)
            items = listing.get("items") or []
            for item in items:
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
            yield Page(items, int(listing["metadata"]["resourceVersion"]))
            if not (token := listing["metadata"].get("continue")):
                return

    async def watch(
        self,
        resource: Resource,
        version: int,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change]:
        options = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(version),
            "timeoutSeconds": _WATCH_S,
        }
        path = _path(resource, namespace) + _query(labels, fields, options)
        try:
            async with await self._send("GET", path, None, _JSON, _WATCH_TIMEOUT) as response:
                partial = bytearray()  # aiohttp's own `readline` refuses a large object.
                async for chunk in response.content.iter_any():
                    partial += chunk
                    if b"\n" not in chunk:
                        continue
                    *lines, partial = partial.split(b"\n")
                    for line in lines:
                        event = orjson.loads(line)
                        if event["type"] == "ERROR":
                            raise self._error(event["object"].get("code", 500), event["object"])
                        yield Change(event["type"], event["object"])
        except aiohttp.SocketTimeoutError:
            return  # Not every server sends bookmarks; resuming costs one request.
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        return await self.request("GET", _path(resource, namespace, name))

    async def create(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        path = _path(resource, body.get("metadata", {}).get("namespace", "")) + _WRITE
        return await self.request("POST", path + _DRY_RUN * dry_run, resource.type_meta | body)

    async def patch(
        self, resource: Resource, namespace: str, name: str, patch: Patch, *, status: bool = False
    ) -> Object:
        path = _path(resource, namespace, name) + "/status" * status + _WRITE
        style = "merge" if isinstance(patch, dict) else "json"
        return await self.request("PATCH", path, patch, f"application/{style}-patch+json")

    async def delete(self, resource: Resource, namespace: str, name: str, *, uid: str = "") -> None:
        options: Object = {"propagationPolicy": "Background"}
        if uid:
            options["preconditions"] = {"uid": uid}
        await self.request("DELETE", _path(resource, namespace, name), options)

    async def apply(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        """Server-side apply, taking over any field that another manager set."""
        path = _path_of(resource, body) + _WRITE + "&force=true" + _DRY_RUN * dry_run
        return await self.request("PATCH", path, body, "application/apply-patch+yaml")

    async def replace(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        path = _path_of(resource, body) + _WRITE + _DRY_RUN * dry_run
        return await self.request("PUT", path, body)

    async def serves(self, resource: Resource) -> bool:
        try:
            group = await self.request("GET", _group_path(resource))
        except NotFound:
            return False
        return any(entry["name"] == resource.plural for entry in group["resources"] or ())

    async def minor_version(self) -> int:
        """34 for Kubernetes 1.34."""
        version = await self.request("GET", "/version")
        return int(version["gitVersion"].split(".")[1])

    async def who_am_i(self) -> str:
        review = await self.create(_SELF_REVIEWS, {})
        return str(review["status"]["userInfo"]["username"])

    async def request(
        self, method: str, path: str, body: Patch | None = None, content_type: str = _JSON
    ) -> Object:
        """Any JSON request. The path, with its query, is already percent-encoded."""
        data = None if body is None else orjson.dumps(body)
        try:
            reply = await self._send(method, path, data, content_type, _REQUEST_TIMEOUT)
            async with reply:
                answer: Object = orjson.loads(await reply.read())
                return answer
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error

    async def _send(
        self,
        method: str,
        path: str,
        data: bytes | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """A successful response. Only what the server turned away unread is sent again."""
        url, attempt = URL(self.server + path, encoded=True), 0
        while True:
            attempt += 1
            if time.time() >= self._access.renew_at:
                await self._renew(self._access)
            access = self._access
            response = await self._session.request(
                method,
                url,
                data=data,
                headers=(("Content-Type", content_type), *access.headers),
                timeout=timeout,
                ssl=access.tls,
                server_hostname=access.tls_server_name,
                proxy=access.proxy,
                allow_redirects=False,
            )
            if response.status < 300:
                self.outages.answered(asyncio.get_running_loop().time())
                return response
            async with response:
                status = _parse_status(await response.read())
            if response.status == 401 and attempt == 1:
                await self._renew(access)
            elif response.status == 429 and attempt < _ATTEMPTS:
                await asyncio.sleep(_retry_after_s(response))
            else:
                raise self._error(response.status, status)

    async def _renew(self, stale: Access) -> None:
        async with self._renewing:
            if self._access is not stale:
                return
            try:
                async with asyncio.timeout(_CREDENTIALS_TIMEOUT_S):
                    # The same context, whichever has been made the current one since.
                    access = await load_access(self._kubeconfig, stale.context)
            except NoCluster as error:
                raise Unreachable(str(error)) from error
            if access.server != self.server:
                # Another cluster's credentials must never be sent to this one.
                raise Unreachable(
                    f"The kubeconfig now points at {access.server}, not {self.server}. "
                    "Put that right, or start again."
                )
            self._access = access

    def _unreachable(self, error: Exception) -> Unreachable:
        self.outages.failed(asyncio.get_running_loop().time())
        cause = getattr(error, "strerror", None) or str(error) or "it did not answer in time"
        return Unreachable(f"Cannot reach the API server at {self.server}: {cause}")

    def _error(self, code: int, status: Object) -> ClusterError:
        error = failure(self.server, code, status)
        if isinstance(error, Unreachable):
            self.outages.failed(asyncio.get_running_loop().time())
        return error


def _parse_status(body: bytes) -> Object:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:  # A proxy's page, or the server's plain-text 404.
        status = None
    if isinstance(status, dict):
        return status
    return {"message": " ".join(body[:200].decode(errors="replace").split())}


def _retry_after_s(response: aiohttp.ClientResponse) -> int:
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), _MAX_RETRY_AFTER_S) if asked.isdecimal() else 1


def _group_path(resource: Resource) -> str:
    return f"/{'apis' if '/' in resource.api_version else 'api'}/{resource.api_version}"


def _path(resource: Resource, namespace: str, name: str | None = None) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and resource.namespaced else ""
    path = f"{_group_path(resource)}{scope}/{resource.plural}"
    if name is None:
        return path
    if not name:  # The request would otherwise apply to the whole collection.
        raise NotFound(f"No {resource.kind} has an empty name.")
    return f"{path}/{quote(name, safe='')}"


def _path_of(resource: Resource, body: Object) -> str:
    return _path(resource, body["metadata"].get("namespace", ""), body["metadata"]["name"])


def _query(labels: str, fields: str, options: dict[str, Any]) -> str:
    everything = {"labelSelector": labels, "fieldSelector": fields, **options}
    return "?" + urlencode({key: value for key, value in everything.items() if value})
