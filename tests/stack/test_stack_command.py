import os
import socket
import subprocess
import sysconfig
from pathlib import Path

import psutil
import pytest

from gangline_stack import lifecycle
from gangline_stack.processes import LOOPBACK, Process, free_port
from gangline_stack.programs import kubernetes_bin
from gangline_stack.state import ProcessId, Record, StackFolder, StackOptions, still_running
from tests.support.cluster import needs_programs
from tests.support.waiting import eventually

GANGLINE = Path(sysconfig.get_path("scripts")) / "gangline"


@pytest.fixture
def folder(tmp_path):
    folder = StackFolder(tmp_path / "it's my stack")
    yield folder
    lifecycle.down(folder)


@pytest.fixture
def programs():
    with needs_programs():
        kubernetes_bin()


def stack(folder, *args):
    command = [GANGLINE, "stack", *args, "--dir", folder.path]
    return subprocess.run(command, capture_output=True, text=True)


def shell(exports, command):
    return subprocess.check_output(["sh", "-c", f"{exports}\n{command}"], text=True)


@pytest.mark.real
def test_a_stack_comes_up_once_resumes_after_a_crash_and_goes_down(folder, programs):
    first = stack(folder, "up", "--nodes", "2", "--gpus", "4")
    assert first.returncode == 0, first.stderr
    gpus = r"kubectl get nodes -o jsonpath='{.items[*].status.allocatable.nvidia\.com/gpu}'"
    assert shell(first.stdout, gpus) == "4 4"
    assert shell(first.stdout, 'echo "$GANGLINE_LOG"').startswith(f"sqlite:///{folder.path}")
    shell(first.stdout, "kubectl create configmap kept")

    crashed = folder.read_record()
    assert stack(folder, "up").stdout == first.stdout
    assert "another --nodes" in stack(folder, "up", "--nodes", "3").stderr
    assert folder.read_record() == crashed

    crashed.supervisor.find().kill()
    port = str(free_port())
    options = ["--foreground", "--api-port", port, "--external-name", "localhost"]
    output = folder.path.parent / "foreground.log"
    with Process([GANGLINE, "stack", "up", "--dir", folder.path, *options], output) as attached:
        attached.wait_until(lambda: "export GANGLINE_LOG" in output.read_text())
        assert not still_running(crashed.programs)
        external = 'kubectl --kubeconfig "$(dirname "$KUBECONFIG")/external.kubeconfig"'
        assert f"https://localhost:{port}" in shell(first.stdout, f"{external} config view")
        assert "kept" in shell(first.stdout, f"{external} get configmaps")

        resumed = folder.read_record()
        assert shell(first.stdout, gpus) == "4 4"
        assert "is down" in stack(folder, "down").stderr
        eventually(lambda: not attached.running)
    assert not still_running(resumed.programs)
    assert not (folder.path / "etcd").exists()
    assert "No stack runs" in stack(folder, "down").stderr


@pytest.mark.real
def test_a_failed_start_leaves_nothing_running(folder, programs):
    folder.claim()
    (folder.path / "etcd").write_text("not a folder")
    failed = stack(folder, "up")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "etcd exited" in failed.stderr
    commands = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(folder.path) in command]


def test_a_folder_of_the_users_is_left_alone(folder):
    folder.path.mkdir()
    folder.kubeconfig.write_text("mine")
    assert "holds other files" in stack(folder, "up").stderr
    lifecycle.down(folder)
    assert folder.kubeconfig.read_text() == "mine"


def test_a_port_in_use_is_named(folder):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        refused = stack(folder, "up", "--api-port", str(port))
    assert f"Cannot listen on {LOOPBACK}:{port}" in refused.stderr


def test_a_stack_is_resumed_on_its_log_until_it_is_taken_down(folder):
    folder.claim()
    options, us = StackOptions(kafka=True, nodes=6, api_port=6443), ProcessId.of(os.getpid())
    folder.write_record(Record(options=options, log_url="", supervisor=us, programs=[]))
    folder.drop_record()
    assert folder.resumed(StackOptions(gpus=2)) == StackOptions(kafka=True, nodes=6, gpus=2)
    folder.delete_data()
    assert folder.resumed(StackOptions()) == StackOptions()
