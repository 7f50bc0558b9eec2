"""Where the API server is and how to prove who we are, found as kubectl finds it."""

import os
import ssl
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gangline_kube.cluster import Object
from gangline_kube.exec_plugin import credentials_from
from gangline_kube.proxies import proxy_for
from gangline_schemas.documents import read_file
from gangline_schemas.errors import GanglineError

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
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
    except Exception as error:  # A malformed file can raise nearly anything.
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
    if "auth-provider" in user:
        user |= {"token": await _provided_token(user)}
    renew_at = max(expires - _EXPIRY_MARGIN_S, time.time() + 1)
    return _access(cluster, user, name, context.get("namespace", "default"), renew_at)


async def _provided_token(user: Object) -> str:
    """For the `oidc` and `gcp` providers, which exec plugins have replaced nearly everywhere."""
    # Imported here, since it takes 0.3 s and 37 MiB.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": ""}}],
        "users": [{"name": "only", "user": user}],
    }
    await KubeConfigLoader(document, "only").load_and_set(settings := Configuration())
    return str(settings.api_key.get("BearerToken", "")).removeprefix("Bearer ")


def _from_pod() -> Access:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": _POD_ACCOUNT / "ca.crt"}
    user, namespace = {"tokenFile": _POD_ACCOUNT / "token"}, _POD_ACCOUNT / "namespace"
    renew_at = time.time() + _POD_TOKEN_REREAD_S
    return _access(cluster, user, None, namespace.read_text().strip(), renew_at)


def _access(
    cluster: Object, user: Object, context: str | None, namespace: str, renew_at: float
) -> Access:
    server = cluster["server"].rstrip("/")
    authority = _content(cluster, "certificate-authority")
    cert, key = _content(user, "client-certificate"), _content(user, "client-key")
    return Access(
        server=server,
        context=context,
        namespace=namespace,
        headers=_headers(_authorization(user), user),
        tls=_tls(authority, cert, key, verify=not cluster.get("insecure-skip-tls-verify")),
        tls_server_name=cluster.get("tls-server-name"),
        proxy=proxy_for(server, cluster.get("proxy-url")),
        renew_at=renew_at,
    )


def _content(entry: Object, field: str) -> bytes:
    """A field names a file, unless its twin holds the content."""
    if data := entry.get(f"{field}-data"):
        return b64decode(data)
    return Path(entry[field]).read_bytes() if field in entry else b""


def _authorization(user: Object) -> str:
    if token := user.get("token") or _content(user, "tokenFile").decode():
        return f"Bearer {str(token).strip()}"
    if "username" in user and "password" in user:
        return "Basic " + b64encode(f"{user['username']}:{user['password']}".encode()).decode()
    return ""


def _headers(authorization: str, user: Object) -> tuple[tuple[str, str], ...]:
    """Without `as`, we would have more rights than kubectl has."""
    headers = (
        ("Authorization", authorization),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups", ())),
    )
    return tuple((name, str(value)) for name, value in headers if value)


@lru_cache(maxsize=4)
def _tls(authority: bytes, cert: bytes, key: bytes, *, verify: bool) -> ssl.SSLContext:
    """Cached until a certificate changes, because a new context drops pooled connections."""
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities fail it.
    if cert:
        # The ssl module reads a key only from a file. This one is private, and gone at once.
        with TemporaryDirectory() as folder:
            (chain := Path(folder, "client.pem")).write_bytes(cert + b"\n" + key)
            tls.load_cert_chain(chain)
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
