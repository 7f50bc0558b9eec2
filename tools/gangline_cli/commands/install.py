"""`gangline install` and `gangline uninstall`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import Context, Kubeconfig

if TYPE_CHECKING:
    from gangline_install.changes import Changes

_Steps = Callable[["Changes"], Awaitable[None]]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]


def install(
    dry_run: _DryRun = False,
    webhook_url: Annotated[
        str,
        typer.Option(
            metavar="URL",
            show_default=False,
            help="Hold new Jobs with a webhook, which the API server reaches at this "
            "https://HOST:PORT. Needed where there is no MutatingAdmissionPolicy.",
        ),
    ] = "",
    for_chart: Annotated[
        bool,
        typer.Option("--for-chart", help="The Helm chart comes next, and takes all this over."),
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Install the CRDs and the hold on new Jobs, taking over from a stopped Kueue."""
    from gangline_install.install import install as steps
    from gangline_runtime.clock import SystemClock

    run = partial(steps, clock=SystemClock(), webhook_url=webhook_url, for_chart=for_chart)
    _change(run, dry_run, kubeconfig, context)


def uninstall(
    dry_run: _DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Remove the hold on new Jobs. Queues, CRDs and the configuration are kept."""
    from gangline_install.uninstall import uninstall as run

    _change(run, dry_run, kubeconfig, context)


def _change(run: _Steps, dry_run: bool, kubeconfig: str | None, context: str | None) -> None:
    import asyncio

    from gangline_install.changes import Changes
    from gangline_kube.client import connect

    async def connected() -> None:
        async with connect(kubeconfig, context) as cluster:
            await run(Changes(cluster, typer.echo, dry_run=dry_run))

    asyncio.run(connected())
