"""Where the API server is and how to prove who we are, found as kubectl finds it."""

import os
import ssl
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from gangline_kube.cluster import Object
from gangline_kube.exec_plugin import credentials_from
from gangline_kube.proxies import proxy_for
from gangline_schemas.documents import read_file
from gangline_schemas.errors import GanglineError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_POD_TOKEN_REREAD_S = 60
_EXPIRY_MARGIN_S = 10
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class NoCluster(GanglineError):
    """There is no usable kubeconfig."""


@dataclass(frozen=True, slots=True)
class Access:
    """An API server's address, and credentials that are good until `renew_at`."""

    server: str
    context: str | None  # None in a pod.
    namespace: str
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    renew_at: float  # Seconds since the epoch.


async def load_access(kubeconfig: str | None, context: str | None) -> Access:
    """Read the credentials afresh, running the kubeconfig's exec plugin if it has one."""
    where = _location(kubeconfig)
    try:
        if (files := _Files(where)).documents:
            return await _from_files(files, context or files.current_context())
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _from_pod()
    except NoCluster:
        raise
    except Exception as error:  # The loader lets a malformed file raise nearly anything.
        raise _unusable(where, error) from error
    raise NoCluster(
        f"No cluster is configured: {where} is missing or empty. "
        "Set KUBECONFIG, or start a local cluster with `gangline stack up`."
    )


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Without loading credentials, which may run a plugin that asks for a login."""
    where = _location(kubeconfig)
    try:
        files = _Files(where)
        chosen = files.entry("context", context or files.current_context())
    except (OSError, GanglineError, AttributeError, KeyError, TypeError) as error:
        raise _unusable(where, error) from error
    return str(chosen.get("namespace") or "default")


def _location(kubeconfig: str | None) -> str:
    return kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"


def _unusable(where: str, error: Exception) -> NoCluster:
    cause = " ".join(str(error).split())
    return NoCluster(f"Cannot use the kubeconfig {where}: {cause}")


class _Files:
    """The first file to name a thing wins.

    The library's own merger lets the last choose the context, reads no UTF-16, and quotes a
    user's whole entry, token included, in its errors.
    """

    def __init__(self, where: str) -> None:
        self.where = where
        paths = (Path(path).expanduser().absolute() for path in where.split(os.pathsep))
        loaded = ((path, read_file(path)) for path in paths if path.is_file())
        self.documents = {path: each[0].body for path, each in loaded if each}

    def current_context(self) -> str | None:
        return next(filter(None, (d.get("current-context") for d in self.documents.values())), None)

    def named(self, kind: str) -> list[tuple[Path, Object]]:
        documents = self.documents.items()
        return [(path.parent, each) for path, d in documents for each in d.get(f"{kind}s") or ()]

    def entry(self, kind: str, name: str | None) -> Object:
        """A context, cluster or user, without its empty fields and with its paths made absolute."""
        for folder, each in self.named(kind):
            if each["name"] == name:
                fields = {key: value for key, value in (each.get(kind) or {}).items() if value}
                if os.sep in fields.get("exec", {}).get("command", ""):
                    fields["exec"]["command"] = str(folder / fields["exec"]["command"])
                return fields | {k: str(folder / fields[k]) for k in _FILE_FIELDS if k in fields}
        return {}


async def _from_files(files: _Files, name: str | None) -> Access:
    if not (context := files.entry("context", name)):
        known = ", ".join(each["name"] for _, each in files.named("context"))
        problem = f"has no context {name!r}" if name else "has no current context"
        fix = f"Pass --context with one of: {known}." if known else "Set KUBECONFIG."
        raise NoCluster(f"The kubeconfig {files.where} {problem}. {fix}")
    cluster, user = (files.entry(kind, context.get(kind)) for kind in ("cluster", "user"))
    if "server" not in cluster:
        raise ValueError(f"the cluster of the context {name!r} has no server")
    expires = float("inf")
    if plugin := user.pop("exec", None):
        given, expires = await credentials_from(plugin)
        user |= given
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    # Imported here, since it takes 0.3 s and most commands need no credentials.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    loader, settings = KubeConfigLoader(document, "only"), Configuration()
    await loader.load_and_set(settings)
    renew_at = expires - _EXPIRY_MARGIN_S
    namespace = context.get("namespace", "default")
    return _access(settings, name, namespace, max(renew_at, time.time() + 1), user)


def _from_pod() -> Access:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_incluster_config

    load_incluster_config(settings := Configuration())
    namespace = _POD_NAMESPACE.read_text().strip()
    return _access(settings, None, namespace, time.time() + _POD_TOKEN_REREAD_S, {})


def _access(
    settings: Any, context: str | None, namespace: str, renew_at: float, user: Object
) -> Access:
    authority, cert = settings.ssl_ca_cert, settings.cert_file
    content = b"".join(Path(path).read_bytes() for path in (authority, cert) if path)
    return Access(
        server=settings.host,
        context=context,
        namespace=namespace,
        headers=_headers(settings.api_key.get("BearerToken", "").strip(), user),
        tls=_tls(authority, cert, settings.key_file, settings.verify_ssl, content),
        tls_server_name=settings.tls_server_name,
        proxy=proxy_for(settings.host, settings.proxy),
        renew_at=renew_at,
    )


def _headers(authorization: str, user: Object) -> tuple[tuple[str, str], ...]:
    """The library ignores `as`, and would leave us with more rights than kubectl has."""
    headers = (
        ("Authorization", authorization),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups", ())),
    )
    return tuple((name, str(value)) for name, value in headers if value)


@lru_cache(maxsize=4)
def _tls(
    authority: str | None, cert: str | None, key: str | None, verify: bool, _content: bytes
) -> ssl.SSLContext:
    """Cached until a certificate changes, because a new context drops pooled connections."""
    tls = ssl.create_default_context(cafile=authority)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities fail it.
    if cert:
        tls.load_cert_chain(cert, key)
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
