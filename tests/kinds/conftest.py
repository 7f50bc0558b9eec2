import asyncio
from contextlib import suppress
from itertools import count

import pytest

from gangline_install.changes import Changes
from gangline_install.install import install
from gangline_kube.client import connect
from gangline_kube.resources import CONFIG_MAPS, NAMESPACES
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_stack.control_plane import KubectlFailed
from gangline_stack.nodes import node_manifest
from tests.support.cluster import Kubectl, running_control_plane
from tests.support.kinds import DECLARING, EXAMPLES, minimal_crds
from tests.support.waiting import eventually

_numbers = count()


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Private, because the hold and the made-up CRDs would change what other tests see."""

    async def install_gangline(plane):
        async with connect(str(plane.kubeconfig)) as cluster:
            await cluster.create(NAMESPACES, {"metadata": {"name": keys.SYSTEM_NAMESPACE}})
            where = {"name": keys.CONFIG_MAP, "namespace": keys.SYSTEM_NAMESPACE}
            await cluster.create(
                CONFIG_MAPS, {"metadata": where, "data": {keys.CONFIG_KEY: DECLARING}}
            )
            await install(Changes(cluster, print, dry_run=False), SystemClock())

    with running_control_plane(tmp_path_factory.mktemp("kinds")) as plane:
        Kubectl(plane).apply(minimal_crds())
        plane.add_nodes(node_manifest(name, 64, labels={"pool": "a"}) for name in ("n1", "n2"))
        asyncio.run(install_gangline(plane))
        eventually(lambda: Kubectl(plane).list("serviceaccounts"))
        eventually(lambda: _knows_the_new_kinds(plane))
        yield plane


def _knows_the_new_kinds(plane):
    """The API server's policies learn of a CRD a few seconds late."""
    with suppress(KubectlFailed):
        return Kubectl(plane).run("create", "--dry-run=server", "-f", str(EXAMPLES / "sweep.yaml"))


@pytest.fixture
async def cluster(plane):
    async with connect(str(plane.kubeconfig)) as cluster:
        yield cluster


@pytest.fixture
async def namespace(cluster):
    name = f"kinds-{next(_numbers)}"
    await cluster.create(NAMESPACES, {"metadata": {"name": name}})
    return name
