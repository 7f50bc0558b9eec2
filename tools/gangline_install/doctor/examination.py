"""Every check, in the order in which their fixes make sense."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from gangline_api.answers import Status
from gangline_api.client import Origin
from gangline_install.doctor import cluster as on_cluster
from gangline_install.doctor import log as on_log
from gangline_install.doctor.findings import Check, Failed, Report, Skipped, Warned
from gangline_install.doctor.permissions import permissions
from gangline_kube.client import ApiCluster, connect
from gangline_kube.cluster import Refused
from gangline_schemas.errors import GanglineError


async def examine(where: Origin) -> Report:
    cluster: ApiCluster | None = None
    async with AsyncExitStack() as opened:

        async def api_server() -> str:
            nonlocal cluster
            try:
                client = await opened.enter_async_context(connect(where.kubeconfig, where.context))
                minor, user = await client.minor_version(), await client.who_am_i()
            except GanglineError as error:
                fix = "Choose a cluster that kubectl reaches, with --context or KUBECONFIG."
                raise Failed(str(error), fix) from None
            cluster = client
            return f"{client} is Kubernetes 1.{minor}, and knows you as {user}."

        checks = [await _run("API server", api_server)]
        log = on_log.LogChecks(where, cluster)
        # It is listed later, but only the log knows which configuration is in force.
        reached = await _run("Log", log.reachable)
        for name, check in _on_cluster(log.from_file).items():
            checks.append(await _run(name, partial(check, cluster) if cluster else _no_cluster))
        rest = {"Topics": log.topics, "Lag": log.lag, "Watcher": log.watcher}
        checks += [reached, *[await _run(name, check) for name, check in rest.items()]]
    return Report(healthy=all(c.result != "failed" for c in checks), checks=tuple(checks))


def _on_cluster(from_file: Status | None) -> dict[str, Callable[[ApiCluster], Awaitable[str]]]:
    return {
        "CRDs": on_cluster.definitions,
        "Configuration": partial(on_cluster.configuration, from_file=from_file),
        "Kinds": partial(on_cluster.kinds, from_file=from_file),
        "Hold": partial(on_cluster.hold, from_file=from_file),
        "Permissions": permissions,
        "Kueue": on_cluster.kueue,
        "Pods": on_cluster.deployments,
        "Leaders": on_cluster.leaders,
    }


async def _no_cluster() -> str:
    raise Skipped("It needs the API server.")


async def _run(name: str, check: Callable[[], Awaitable[str]]) -> Check:
    try:
        return Check(name=name, result="ok", message=await check())
    except Warned as warning:
        return Check(name=name, result="warning", message=_line(warning), fix=warning.fix)
    except Failed as failure:
        return Check(name=name, result="failed", message=_line(failure), fix=failure.fix)
    except (Skipped, Refused) as error:
        return Check(name=name, result="skipped", message=_line(error))
    except GanglineError as error:
        fix = "Mend what the message names, and run `gangline doctor` again."
        return Check(name=name, result="failed", message=_line(error), fix=fix)


def _line(error: Exception) -> str:
    return " ".join(str(error).split())
