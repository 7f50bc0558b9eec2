"""Where the API server is and how to prove who we are, found as kubectl finds it."""

import os
import ssl
import sys
import time
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import yaml

from gangline_schemas.errors import GanglineError

_LIBRARY = "kubernetes_asyncio"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_POD_TOKEN_REREAD_S = 60
_EXPIRY_MARGIN_S = 10


class NoCluster(GanglineError):
    """There is no usable kubeconfig."""


@dataclass(frozen=True, slots=True)
class Access:
    server: str
    namespace: str
    authorization: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    renew_at: float  # Seconds since the epoch.


async def load_access(kubeconfig: str | None, context: str | None) -> Access:
    """Read the credentials afresh, running the kubeconfig's exec plugin if it has one."""
    default = os.environ.get("KUBECONFIG") or "~/.kube/config"
    where = kubeconfig or default
    try:
        paths = [path for path in where.split(os.pathsep) if _has_content(path)]
        if paths:
            return await _from_files(paths, context)
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _from_pod()
    except NoCluster:
        raise
    except Exception as error:  # The loader lets a malformed file raise nearly anything.
        cause = " ".join(_describe(error).split())
        raise NoCluster(f"Cannot use the kubeconfig {where}: {cause}") from error
    raise NoCluster(
        f"No cluster is configured: {where} is missing or empty. "
        "Set KUBECONFIG, or start a local cluster with `gangline stack up`."
    )


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Without loading credentials, which may run a plugin that asks for a login."""
    where = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        paths = (Path(path).expanduser() for path in where.split(os.pathsep))
        files = [yaml.safe_load(path.read_bytes()) or {} for path in paths if path.is_file()]
        context = context or next(filter(None, (f.get("current-context") for f in files)), None)
        entries = (entry for file in files for entry in file.get("contexts") or ())
        chosen: Any = next((entry["context"] for entry in entries if entry["name"] == context), {})
        return str(chosen.get("namespace") or "default")
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise NoCluster(f"Cannot use the kubeconfig {where}: {_describe(error)}") from error


def _describe(error: Exception) -> str:
    # YAML's own message quotes the line, which may hold a token.
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is not valid YAML"
    return str(error)


def _has_content(path: str) -> bool:
    file = Path(path).expanduser()
    return file.is_file() and bool(yaml.safe_load(file.read_bytes()))


async def _from_files(paths: list[str], context: str | None) -> Access:
    library = _config_library()
    files = library.kube_config.KubeConfigMerger(os.pathsep.join(paths))
    # The library lets the last file choose the context; for kubectl the first does.
    chosen = (document.get("current-context") for document in files.config_files.values())
    context = context or next(filter(None, chosen), None)
    known = [entry["name"] for entry in files.config.value["contexts"]]
    if context not in known:
        problem = f"has no context {context!r}" if context else "has no current context"
        fix = f"Pass --context with one of: {', '.join(known)}." if known else "Set KUBECONFIG."
        raise NoCluster(f"The kubeconfig {os.pathsep.join(paths)} {problem}. {fix}")
    loader = library.kube_config.KubeConfigLoader(
        files.config, context, config_base_path=None, config_persister=None
    )
    settings = library.kube_config.Configuration()
    await loader.load_and_set(settings)
    expiry = getattr(loader, "exec_plugin_expiry", None)
    renew_at = expiry.timestamp() - _EXPIRY_MARGIN_S if expiry else float("inf")
    namespace = loader.current_context["context"].get("namespace") or "default"
    return _access(settings, namespace, max(renew_at, time.time() + 1))


def _from_pod() -> Access:
    library = _config_library()
    settings = library.kube_config.Configuration()
    library.load_incluster_config(settings)
    return _access(settings, _POD_NAMESPACE.read_text().strip(), time.time() + _POD_TOKEN_REREAD_S)


def _access(settings: Any, namespace: str, renew_at: float) -> Access:
    certificate = Path(settings.cert_file).read_bytes() if settings.cert_file else b""
    return Access(
        server=settings.host,
        namespace=namespace,
        authorization=settings.api_key.get("BearerToken", "").strip(),
        tls=_tls(
            settings.ssl_ca_cert,
            settings.cert_file,
            settings.key_file,
            settings.verify_ssl,
            certificate,
        ),
        tls_server_name=settings.tls_server_name,
        proxy=settings.proxy,
        renew_at=renew_at,
    )


@lru_cache(maxsize=4)
def _tls(
    authority: str | None, cert: str | None, key: str | None, verify: bool, _content: bytes
) -> ssl.SSLContext:
    """Cached until the certificate changes, because a new context drops pooled connections."""
    tls = ssl.create_default_context(cafile=authority)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities fail it.
    if cert:
        tls.load_cert_chain(cert, key)
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


@cache
def _config_library() -> Any:
    """`kubernetes_asyncio.config`, without its parents' `__init__` files.

    Those import every generated model and API class, which we never use and which would triple
    the process's memory. The stand-ins are removed afterwards, so a later import is whole.
    """
    if _LIBRARY in sys.modules:
        return import_module(f"{_LIBRARY}.config")
    try:
        for name in (_LIBRARY, f"{_LIBRARY}.client"):
            spec = find_spec(name)
            assert spec is not None
            sys.modules[name] = module_from_spec(spec)
        settings = import_module(f"{_LIBRARY}.client.configuration").Configuration
        vars(sys.modules[f"{_LIBRARY}.client"]).update(Configuration=settings, ApiClient=Any)
        return import_module(f"{_LIBRARY}.config")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _LIBRARY]:
            del sys.modules[name]
