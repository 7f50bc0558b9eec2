"""What a service says when it cannot do its work, and how it stops."""

import os
import pty
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from structlog.testing import capture_logs

from gangline_process.health import Health, serving_health
from gangline_stack.processes import free_port
from tests.support.gangline import Gangline
from tests.support.waiting import eventually


@pytest.fixture
def nowhere():
    """A port of our own that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def gangline(tmp_path, nowhere):
    """With a kubeconfig whose API server is down."""
    document = {
        "current-context": "down",
        "contexts": [{"name": "down", "context": {"cluster": "down", "user": "me"}}],
        "clusters": [{"name": "down", "cluster": {"server": f"https://{nowhere}"}}],
        "users": [{"name": "me", "user": {"token": "unused"}}],
    }
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
    with Gangline(SimpleNamespace(kubeconfig=tmp_path / "kubeconfig"), tmp_path) as gangline:
        yield gangline


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--config", "missing.yaml"], "Cannot read --config missing.yaml"),
        (["run", "--listen", "8080"], "--listen must be HOST:PORT"),
        (["admission", "--queries-listen", "0.0.0.0:8081"], "must be on loopback"),
        (["evictor", "--log", "kafka://me:secret@broker:9092"], "takes no credentials"),
        (["tables", "--listen", ":0"], "only on Kafka"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(gangline, words, message):
    done = gangline.cli(*words, check=False)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert "secret" not in done.stderr


def test_a_bad_configuration_file_is_refused_before_anything_is_reached(gangline, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
        "waitForPodsReady: {timeout: five}\n"
    )
    done = gangline.cli("run", "--config", config, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "waitForPodsReady.timeout" in done.stderr


@pytest.mark.parametrize("absent", ["API server", "log"])
def test_what_cannot_be_reached_is_named_and_retried_until_sigterm(gangline, nowhere, absent):
    words = ("evictor", "--log", f"kafka://{nowhere}") if absent == "log" else ("run",)
    service = gangline.start(*words, wait=False)
    eventually(lambda: any(nowhere in line.get("cause", "") for line in service.lines()))
    status, text = service.get("/readyz")
    assert (status, service.get("/healthz")[0]) == (503, 200)
    assert f"waiting for the {absent} at" in text
    service.stop()
    assert (service.wait_exit(), service.lines()[-1]["event"]) == (0, "stopped")


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(gangline):
    first = gangline.start("evictor")
    done = gangline.cli("evictor", "--listen", f"127.0.0.1:{first.port}", check=False)
    assert done.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{first.port}" in done.stderr


async def test_a_second_process_does_without_the_default_port(monkeypatch):
    monkeypatch.setattr("gangline_process.health.DEFAULT_PORT", free_port())
    with capture_logs() as lines:
        async with serving_health(Health(), None), serving_health(Health(), None):
            assert len({line["url"] for line in lines}) == 2


def test_log_lines_are_for_people_on_a_terminal_and_a_warning_is_not_repeated():
    program = (
        "import structlog; from gangline_runtime.logs import configure_logging as c; c('test')\n"
        "for _ in range(3): structlog.get_logger().warning('retrying', gang='team/train')"
    )
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", program], stderr=theirs, check=True)
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert shown.count("team/train") == 1
    assert "{" not in shown
