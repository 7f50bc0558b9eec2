"""deploy/compose.yaml with no Docker engine: its own commands and settings, as processes."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from gangline_stack.kafka import Broker
from gangline_stack.processes import Process, free_port
from gangline_stack.programs import conda_bin, kubernetes_bin
from tests.support.cluster import needs_programs
from tests.support.gangline import GANGLINE, Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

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


class Machine:
    """Stands in for Docker's network and volumes: names, ports and paths become local ones."""

    def __init__(self, folder):
        self.folder = folder
        self._ports = {port: str(free_port()) for port in ("6443", "9092", "9093", "19092")}

    def local(self, text, health_port=0):
        ports = self._ports | {"8080": str(health_port)}
        text = re.sub(r"(?<=[:=])\d{4,5}\b", lambda port: ports[port[0]], text)
        text = re.sub(r"0\.0\.0\.0|(?<=//)kafka|(?<==)cluster", "127.0.0.1", text)
        return re.sub(r"(^|=)/", rf"\1{self.folder}/", text)

    def process(self, name, service):
        port = free_port()
        # The programs are in this machine's own cache already.
        settings = {k: v for k, v in service["environment"].items() if k != "XDG_CACHE_HOME"}
        process = Process(
            [GANGLINE, *(self.local(word, port) for word in service["command"])],
            self.folder / f"{name}.log",
            env={key: self.local(value) for key, value in settings.items()},
        )
        _, *check = service.get("healthcheck", {}).get("test", [None])
        process.healthy = lambda: self._passes([self.local(word, port) for word in check])
        return process

    def broker(self, service):
        settings = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): self.local(value)
            for name, value in service["environment"].items()
        }
        with needs_programs():
            broker = Broker(self.folder / "kafka")
        broker.properties = settings
        return broker

    def _passes(self, words):
        program = str(Path(GANGLINE).with_name("python")) if words[0] == "python" else words[0]
        return subprocess.run([program, *words[1:]], capture_output=True).returncode == 0


class Host:
    """What someone at the host has: the copied kubeconfig, and kubectl."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def run_kubectl(self, *args, stdin="", kubeconfig=None):
        command = [kubernetes_bin() / "kubectl", f"--kubeconfig={self.kubeconfig}", *args]
        return subprocess.check_output(command, input=stdin, text=True)


def test_its_commands_and_settings_run_a_gang(services, tmp_path):
    machine = Machine(tmp_path)
    with needs_programs():
        kubernetes_bin()
    with ExitStack() as running:

        def start(name):
            return running.enter_context(machine.process(name, services[name]))

        cluster = start("cluster")
        running.enter_context(machine.broker(services["kafka"]))
        started = [start("evictor"), start("tables")]
        cluster.wait_until(cluster.healthy)
        install = start("install")
        eventually(lambda: not install.running, timeout=120)
        started += [start("watcher"), start("admission")]

        host = Host(tmp_path / "var/lib/gangline/stack/kubeconfig")
        user = Gangline(host, tmp_path, machine.local("kafka://127.0.0.1:9092"))
        user.kubectl.create([*queue("team", gpus=8), job("train", "team", 2, gpus=4)])
        for service in started:
            service.wait_until(service.healthy)
        user.wait_for("GangReady", "train")
