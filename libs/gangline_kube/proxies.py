"""The proxy for an API server, chosen as kubectl chooses it."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

_LOOPBACK = ("127.0.0.0/8", "::1")


def proxy_for(server: str, configured: str | None) -> str | None:
    """Asked once: aiohttp's `trust_env` would look on a thread for each request."""
    url, environment = urlsplit(server), getproxies_environment()
    proxy = configured or environment.get(url.scheme)
    host, exempt = url.hostname or "", environment.get("no", "").split(",")
    if not proxy or (
        not configured
        and (host == "localhost" or proxy_bypass(url.netloc) or _within(host, *_LOOPBACK, *exempt))
    ):
        return None
    if proxy.startswith("socks"):
        raise ValueError("a SOCKS proxy is not supported; use an HTTP proxy, or `kubectl proxy`")
    return proxy if "://" in proxy else f"http://{proxy}"


def _within(host: str, *networks: str) -> bool:
    """NO_PROXY usually names a cluster's services by their range, which Python does not read."""
    for network in networks:
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return False
