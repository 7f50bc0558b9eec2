import os

import pytest

from tests.containers.support import host
from tests.containers.support.cluster import Cluster
from tests.containers.support.engine import ENVIRONMENT, running_engine
from tests.support.cluster import Kubectl
from tests.support.gangline import Gangline


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    if not host.is_inside():
        pytest.skip("`make containers` runs this, on a private host.")
    os.environ.update(ENVIRONMENT)
    with running_engine(tmp_path_factory.mktemp("docker")):
        yield


@pytest.fixture(scope="module")
def cluster(engine, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def kubectl(cluster):
    return Kubectl(cluster)


@pytest.fixture(scope="module")
def gangline(cluster, tmp_path_factory):
    """As a process of the host, where no trouble on a node can reach it."""
    with Gangline(cluster, tmp_path_factory.mktemp("gangline")) as gangline:
        gangline.install().start("run")
        yield gangline
        gangline.verify()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except (Exception, pytest.fail.Exception):
        if cluster := item.funcargs.get("cluster"):
            print(cluster.describe())
        raise
