import pytest

from tests.kube.world import world
from tests.support.cluster import running_control_plane

__all__ = ["plane", "world"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """An API server alone, private because these tests change what it admits."""
    folder = tmp_path_factory.mktemp("api-server")
    with running_control_plane(folder, controllers=(), scheduler=False, kubelet=False) as plane:
        yield plane
