from contextlib import ExitStack
from importlib.util import find_spec

import pytest
import structlog

from tests.support.cluster import Kubectl, running_control_plane

pytest_plugins = ["tests.support.kafka"] if find_spec("tests.support.kafka") else []


@pytest.fixture(autouse=True)
def _default_logging():
    """A command that is run in this process configures it for good."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """Shared, with controllers, scheduler and kubelet. A test adds the nodes that it needs."""
    with running_control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def kubectl(control_plane):
    return Kubectl(control_plane)


@pytest.fixture
def make_control_plane(tmp_path_factory):
    """Start a private control plane, with ControlPlane's options, until the test ends."""
    with ExitStack() as planes:

        def make(**options):
            folder = tmp_path_factory.mktemp("control-plane")
            return planes.enter_context(running_control_plane(folder, **options))

        yield make
