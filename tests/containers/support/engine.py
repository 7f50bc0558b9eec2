"""A Docker engine of the private host's own, and the images that it builds.

Nothing is pulled. Each base image is a stand-in under the real one's name, which is why an engine
that the machine may have is never used.
"""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import yaml

from gangline_stack.kafka_programs import kafka_jars
from gangline_stack.processes import Process
from tests.containers.support import downloads
from tests.containers.support.downloads import ROOT, debian
from tests.containers.support.host import ADDRESS, sh

IMAGES = Path(__file__).parents[1] / "images"
SOCKET = "unix:///run/docker.sock"
_VERSION = yaml.safe_load((ROOT / "deploy/helm/gangline/Chart.yaml").read_text())["appVersion"]

BUSYBOX = "busybox:1.37"
PYTHON = "python:3.11-slim"
KAFKA = "apache/kafka:4.1.0"
CONFLUENT = "confluentinc/cp-kafka:8.0.0"
GANGLINE = f"gangline:{_VERSION}"
DEVICE_PLUGIN = "device-plugin:1"
ENVIRONMENT = {"DOCKER_HOST": SOCKET, "DOCKER_BUILDKIT": "0"}


@contextmanager
def running_engine(folder):
    settings = {
        "data-root": str(downloads.CACHE / "docker"),
        "deprecated-key-path": str(folder / "key.json"),
        "storage-driver": "overlay2",
        "dns": [ADDRESS],
        "shutdown-timeout": 1,
    }
    (folder / "daemon.json").write_text(json.dumps(settings))
    plugins = Path.home() / ".docker/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(downloads.compose())
    serve = [sys.executable, "-m", "http.server", "-b", ADDRESS, "-d", downloads.wheels(), "80"]
    with ExitStack() as running:
        running.enter_context(Process(serve, folder / "wheels.log"))
        command = ["dockerd", f"--config-file={folder}/daemon.json", f"--host={SOCKET}"]
        daemon = running.enter_context(Process(command, folder / "dockerd.log"))
        daemon.wait_until(lambda: "API listen on" in daemon.log_file.read_text())
        _remove_leftovers()
        # Docker forbids forwarding, which the nodes' bridge needs.
        sh("iptables", "--policy", "FORWARD", "ACCEPT")
        yield


def docker(*args, **options):
    return sh("docker", *args, **options)


@cache
def image(name):
    """Build it, from cached layers where nothing has changed, and return its name."""
    if name == GANGLINE:
        image(PYTHON)
        docker("build", "-f", "deploy/Dockerfile", "-t", name, ".", cwd=ROOT)
    elif name == DEVICE_PLUGIN:
        _build(name, "device-plugin", image(PYTHON))
    elif name == PYTHON:
        _build(name, "python", _imported(debian("python")), f"WHEELS={ADDRESS}")
    elif name == BUSYBOX:
        _build(name, "busybox", _imported(debian("busybox")))
    else:
        assert name in (KAFKA, CONFLUENT), name
        jars = Path(shutil.copytree(kafka_jars(), debian("java") / "opt/kafka", dirs_exist_ok=True))
        _build(name, "kafka", _imported(jars.parents[1], kafka_jars().parent.name))
    return name


def _build(name, folder, base, *arguments):
    flags = [f"--build-arg={each}" for each in (f"BASE={base}", *arguments)]
    docker("build", *flags, "-t", name, IMAGES / folder)


def _imported(root, tag="latest"):
    name = f"{root.name}:{tag}"
    if not docker("images", "--quiet", name):
        with subprocess.Popen(["tar", "-cC", root, "."], stdout=subprocess.PIPE) as tar:
            subprocess.run(["docker", "import", "-", name], stdin=tar.stdout, check=True)
    return name


def _remove_leftovers():
    """Of a run that was killed, and the layers of old builds."""
    if containers := docker("ps", "--all", "--quiet").split():
        docker("rm", "--force", *containers)
    docker("volume", "prune", "--force")
    docker("system", "prune", "--force", "--filter=until=24h")
