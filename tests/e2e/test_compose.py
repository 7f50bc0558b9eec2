"""What deploy/compose.yaml exposes. `make containers` runs it."""

import json
import subprocess
from pathlib import Path

import pytest

from gangline_stack.programs import conda_bin
from tests.support.cluster import needs_programs

pytestmark = pytest.mark.real

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="module")
def services():
    with needs_programs():
        compose = conda_bin("docker-compose") / "docker-compose"
    command = [compose, "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.check_output(command))["services"]


def test_ports_are_on_loopback_and_the_image_is_not_root(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert "\nUSER 65532:65532\n" in (DEPLOY / "Dockerfile").read_text()
