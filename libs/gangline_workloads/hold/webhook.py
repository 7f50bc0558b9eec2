"""The hold as a mutating webhook, for clusters that serve no MutatingAdmissionPolicy."""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import jsonpatch
import orjson
import structlog
from aiohttp import web

from gangline_kube.client import ApiCluster
from gangline_kube.cluster import ClusterError, Conflict, Object
from gangline_kube.lookup import find
from gangline_runtime.clock import Clock
from gangline_schemas.errors import GanglineError
from gangline_schemas.kinds import KindInfo
from gangline_workloads.hold.declared import declared_in
from gangline_workloads.hold.manifests import MUTATING_WEBHOOKS, WEBHOOK_CONFIGURATION
from gangline_workloads.hold.mutation import mutate
from gangline_workloads.hold.scopes import SCOPES, Scope
from gangline_workloads.hold.sync import write_webhooks

log = structlog.get_logger()

DEFAULT_PORT = 9443
_CHECK_S = 5.0
_RETRY_S = 1.0
_MAX_REVIEW_BYTES = 8 * 2**20  # An old and a new object, each up to the API server's 3 MiB.


def review(scope: Scope, admission_review: Object, declared: Sequence[KindInfo] = ()) -> Object:
    """The answer to an AdmissionReview. The API server has applied `mutation.conditions`."""
    request = admission_review["request"]
    kind = {held.kind: held for held in (*scope.kinds, *declared)}[request["kind"]["kind"]]
    changed = deepcopy(request["object"])
    user, options = request["userInfo"].get("username", ""), request.get("options") or {}
    mutate(scope, kind, changed, request.get("oldObject"), user, options.get("fieldManager", ""))
    response = {"uid": request["uid"], "allowed": True}
    if patch := jsonpatch.make_patch(request["object"], changed).patch:
        response |= {"patchType": "JSONPatch", "patch": b64encode(orjson.dumps(patch)).decode()}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


async def serve_webhook(
    cluster: ApiCluster,
    clock: Clock,
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    certificate_folder: Path | None = None,
    check_s: float = _CHECK_S,
) -> None:
    """Serve until cancelled, on every replica. It listens only once the webhook is installed.

    The port defaults to that of the installed URL, else 9443. With a `certificate_folder`
    (cert-manager's tls.crt and tls.key), whoever fills it also injects the `caBundle`.
    """
    server = _Server(host, port)
    try:
        while True:
            wait_s = check_s
            try:
                if configuration := await find(cluster, MUTATING_WEBHOOKS, WEBHOOK_CONFIGURATION):
                    await _refresh(cluster, clock, server, configuration, certificate_folder)
            except Conflict:
                wait_s = min(check_s, _RETRY_S)
            except (ClusterError, OSError) as error:
                log.warning("cannot refresh the webhook's certificate", error=str(error))
            await asyncio.sleep(wait_s)
    finally:
        await server.close()


async def _refresh(
    cluster: ApiCluster, clock: Clock, server: "_Server", configuration: Object, folder: Path | None
) -> None:
    hooks = configuration["webhooks"]
    server.declared = tuple(map(KindInfo.of, declared_in(configuration)))
    host, port = _address(hooks[0]["clientConfig"])
    if folder:
        await server.use((folder / "tls.crt").read_bytes(), (folder / "tls.key").read_bytes(), port)
        return
    # Imported here, so that clusters with policies never load the cryptography library.
    from gangline_workloads.hold.certificates import shared_certificate

    certificate = await shared_certificate(cluster, host, clock.now_ms())
    bundle = {"caBundle": b64encode(certificate.bundle).decode()}
    trusting = [hook | {"clientConfig": hook["clientConfig"] | bundle} for hook in hooks]
    # A renewed certificate is served one round after the API server was told to trust it.
    if trusting == hooks or not server.runner:
        await server.use(certificate.chain, certificate.key, port)
    if trusting != hooks:
        await write_webhooks(cluster, configuration, trusting)


def _address(client: Object) -> tuple[str, int]:
    if "url" in client:
        url = urlsplit(client["url"])
        return url.hostname or "", url.port or DEFAULT_PORT
    return f"{client['service']['name']}.{client['service']['namespace']}.svc", DEFAULT_PORT


class _Server:
    def __init__(self, host: str, port: int | None) -> None:
        self._host, self._port = host, port
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._loaded = b""
        self.declared: tuple[KindInfo, ...] = ()
        self.runner: web.AppRunner | None = None

    async def use(self, chain: bytes, key: bytes, installed_port: int) -> None:
        if (pem := chain + b"\n" + key) != self._loaded:
            with NamedTemporaryFile() as file:  # `ssl` loads keys from files only.
                file.write(pem)
                file.flush()
                self._tls.load_cert_chain(file.name)
            self._loaded = pem
        if not self.runner:
            await self._listen(self._port or installed_port)

    async def close(self) -> None:
        if self.runner:
            await self.runner.cleanup()

    async def _listen(self, port: int) -> None:
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.router.add_post("/{scope}", self._answer)
        self.runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self.runner.setup()
        try:
            await web.TCPSite(self.runner, self._host, port, ssl_context=self._tls).start()
        except OSError as error:
            raise GanglineError(
                f"The webhook cannot listen on {self._host}:{port}: {error.strerror}. "
                "Free the port, or run `gangline install` with another --webhook-url."
            ) from error
        log.info("serving the webhook", address=f"{self._host}:{port}")

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            scope = {scope.name: scope for scope in SCOPES}[request.match_info["scope"]]
            answer = review(scope, orjson.loads(await request.read()), self.declared)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise web.HTTPBadRequest(
                text="Not an AdmissionReview of a kind that is held."
            ) from error
        return web.Response(body=orjson.dumps(answer), content_type="application/json")
