"""What needs a Docker engine and no node: the image, Compose, and the tests' Kafka container."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gangline_stack.programs import kubernetes_bin
from tests.containers.support.downloads import ROOT
from tests.containers.support.engine import CONFLUENT, GANGLINE, KAFKA, docker, image
from tests.containers.support.host import sh
from tests.support.gangline import Gangline
from tests.support.waiting import eventually

pytestmark = [pytest.mark.containers, pytest.mark.timeout(900), pytest.mark.usefixtures("engine")]


def test_the_image_has_its_pins_and_nothing_that_only_the_local_stack_needs():
    script = (
        "import importlib.metadata as m, json, os;"
        "print(json.dumps([os.getuid(), {d.name: d.version for d in m.distributions()}]))"
    )
    flags = ("--rm", "--network=none", "--read-only", "--entrypoint=python")
    uid, installed = json.loads(docker("run", *flags, image(GANGLINE), "-c", script))
    pins = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "deploy/requirements.txt").read_text()))
    assert uid == 65532
    assert installed.pop("gangline")
    assert {name.lower().replace("_", "-"): found for name, found in installed.items()} == pins


def test_the_manuals_compose_commands_run_a_gang(tmp_path):
    manual = (ROOT / "docs/local-stack.md").read_text().partition("## With Docker Compose")[2]
    *start, settings, stop = re.search(r"```sh\n(.*?)\n```", manual, re.S)[1].splitlines()
    (tmp_path / "deploy").mkdir()
    # The commands write a kubeconfig where they are run, and the repository is read-only here.
    compose = (ROOT / "deploy/compose.yaml").read_text().replace("context: ..", f"context: {ROOT}")
    (tmp_path / "deploy/compose.yaml").write_text(compose)
    for name in (KAFKA, GANGLINE):
        image(name)
    _fill_downloads_volume()

    def shell(*lines):
        return sh("sh", "-ec", "\n".join(lines), cwd=tmp_path)

    def health():
        lines = shell("docker compose -f deploy/compose.yaml ps --format=json").splitlines()
        return {each["Service"]: each["Health"] for each in map(json.loads, lines)}

    try:
        shell(*start)
        kubectl = f"{kubernetes_bin()}/kubectl"
        shell(settings, f"{kubectl} create -f {ROOT}/examples/queue.yaml")
        shell(settings, f"{kubectl} create -f {ROOT}/examples/train.yaml")
        services = ("cluster", "watcher", "admission", "evictor", "tables")
        eventually(lambda: health() == {"kafka": ""} | dict.fromkeys(services, "healthy"), 300)
        kubeconfig, log_url = shell(settings, 'echo "$KUBECONFIG" "$GANGLINE_LOG"').split()
        user = Gangline(SimpleNamespace(kubeconfig=kubeconfig), tmp_path, log_url)
        name = user.wait_for("GangReady").fact.ref.name
        assert f"default/{name}: Running" in user.cli("why", name).stdout
    except BaseException:
        print(shell("docker compose -f deploy/compose.yaml logs --tail=20"))
        raise
    finally:
        shell(stop)
    assert docker("ps", "--all", "--quiet") == docker("volume", "ls", "--quiet") == ""


def _fill_downloads_volume():
    """With what the cluster's container would download."""
    labels = ("com.docker.compose.project=gangline", "com.docker.compose.volume=downloads")
    name = docker("volume", "create", *(f"--label={each}" for each in labels), "gangline_downloads")
    volume = Path(docker("volume", "inspect", "--format={{.Mountpoint}}", name.strip()).strip())
    prefix, programs = kubernetes_bin().parent, volume / "gangline/programs"
    shutil.copytree(prefix, programs / prefix.name, symlinks=True, copy_function=os.link)
    for folder in (volume, programs.parent, programs):
        os.chown(folder, 65532, 65532)


def test_the_logs_contract_holds_on_the_broker_that_testcontainers_starts(tmp_path):
    image(CONFLUENT)
    since = docker("info", "--format={{.SystemTime}}").strip()
    pytest_ = (sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--basetemp={tmp_path}")
    # Its reaper is an image that would have to be pulled.
    env = os.environ | {"TESTCONTAINERS_RYUK_DISABLED": "true"}
    sh(*pytest_, "tests/log/test_contract.py", "-k", "kafka", cwd=ROOT, env=env)
    started = ("--filter=event=start", "--format={{.From}}", f"--since={since}", "--until=0s")
    assert docker("events", *started).split() == [CONFLUENT]
    assert docker("ps", "--all", "--quiet") == ""
