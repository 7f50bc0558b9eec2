"""`gangline run`, and a command for each service."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline_cli.options import Context, Kubeconfig, Listen, LogUrl
from gangline_runtime.addresses import Address, parse_address
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_process.process import Process
    from gangline_watcher.main import WatcherOptions

_Main = Callable[["Process"], Awaitable[None]]

_WEBHOOK = "The webhook, where `gangline install` chose it"
_Config = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="A Kueue Configuration, read again when it changes. Default: the ConfigMap.",
    ),
]
_Observe = Annotated[
    bool,
    Option("--observe", help="Only record what another controller does. Needs only read rights."),
]
_WebhookListen = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        help="Where the webhook listens. Default: loopback, on the port of the installed URL.",
        rich_help_panel=_WEBHOOK,
    ),
]
_WebhookCertificates = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="The webhook's tls.crt and tls.key. Default: Gangline makes and renews them.",
        rich_help_panel=_WEBHOOK,
    ),
]
_QueriesListen = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Also answer the reading commands there, on loopback."),
]


def run(
    config: _Config = None,
    log: LogUrl = None,
    listen: Listen = None,
    observe: _Observe = False,
    queries_listen: _QueriesListen = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    webhook_listen: _WebhookListen = None,
    webhook_certificates: _WebhookCertificates = None,
) -> None:
    """Run all of Gangline in one process."""
    from gangline_cli.together import serve_everything

    options = _watcher_options(config, observe, webhook_listen, webhook_certificates)
    queries = _queries_address(queries_listen)
    main = _connected(kubeconfig, context, lambda p: serve_everything(p, options, queries))
    _serve("gangline", log, listen, main)


def watcher(
    config: _Config = None,
    log: LogUrl = None,
    listen: Listen = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    webhook_listen: _WebhookListen = None,
    webhook_certificates: _WebhookCertificates = None,
) -> None:
    """Write what happens in the cluster to the log. Further replicas stand by."""
    from gangline_watcher.main import serve_watcher

    options = _watcher_options(config, False, webhook_listen, webhook_certificates)
    main = _connected(kubeconfig, context, lambda p: serve_watcher(p, options))
    _serve("watcher", log, listen, main)


def admission(
    log: LogUrl = None,
    listen: Listen = None,
    queries_listen: _QueriesListen = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Decide from the log, and start and stop gangs. Further replicas stand by."""
    from gangline_admission.main import serve_admission

    queries = _queries_address(queries_listen)
    main = _connected(kubeconfig, context, lambda p: serve_admission(p, queries))
    _serve("admission", log, listen, main)


def evictor(log: LogUrl = None, listen: Listen = None) -> None:
    """Report timeouts and backoffs as they fall due. It needs only the log."""
    from gangline_evictor.main import serve_evictor

    _serve("evictor", log, listen, serve_evictor)


def tables(log: LogUrl = None, listen: Listen = None) -> None:
    """Write the audit, quotas, usage and trends topics from the journal. Kafka only."""
    from gangline_tables.main import serve_tables

    _serve("tables", log, listen, serve_tables)


def visibility(
    api_listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where the Kubernetes API server reaches it.")
    ] = "127.0.0.1:8473",
    log: LogUrl = None,
    listen: Listen = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve Kueue's pending-workloads API, behind the Kubernetes API server."""
    from gangline_api.visibility.main import serve_visibility

    address = parse_address(api_listen, "--api-listen")
    main = _connected(kubeconfig, context, lambda p: serve_visibility(p, address))
    _serve("visibility", log, listen, main)


def _serve(service: str, log: str | None, listen: str | None, main: _Main) -> None:
    from gangline_log.connect import default_log_url
    from gangline_log.urls import parse_log_url
    from gangline_process.process import run_process

    url = log or default_log_url()
    parse_log_url(url)  # Refused before it can reach a log line.
    run_process(service, url, parse_address(listen, "--listen") if listen else None, main)


def _connected(kubeconfig: str | None, context: str | None, main: _Main) -> _Main:
    async def connected(process: "Process") -> None:
        async with process.connected(kubeconfig, context):
            await main(process)

    return connected


def _watcher_options(
    config: Path | None, observe: bool, listen: str | None, certificates: Path | None
) -> "WatcherOptions":
    from gangline_schemas.api.configuration import parse_configuration
    from gangline_watcher.main import WatcherOptions

    if config:
        try:
            parse_configuration(config.read_bytes(), str(config))
        except OSError as error:
            raise GanglineError(f"Cannot read --config {config}: {error.strerror}.") from None
    address = parse_address(listen, "--webhook-listen") if listen else None
    return WatcherOptions(config, observe, address, certificates)


def _queries_address(text: str | None) -> Address | None:
    from gangline_api.questions import LOOPBACK

    address = parse_address(text, "--queries-listen") if text else None
    if address and address.host not in LOOPBACK:
        raise GanglineError(
            f"--queries-listen must be on loopback, such as 127.0.0.1:{address.port}: it asks for"
            " no credentials. Reach it with `kubectl port-forward`."
        )
    return address
