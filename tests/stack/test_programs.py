import os
import sys

import pytest
import rattler

from gangline_stack.processes import Process, StartFailed
from gangline_stack.programs import conda_bin
from gangline_stack.state import ProcessId
from tests.support.cluster import needs_programs


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_a_failed_download_skips_a_test_but_fails_it_in_ci(ci, outcome, monkeypatch, tmp_path):
    async def offline(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setattr(rattler, "solve", offline)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="etcd from conda-forge: no route"), needs_programs():
        conda_bin("etcd")


def test_a_program_that_exits_early_is_quoted(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit('port taken')"]
    with (
        Process(command, tmp_path / "server.log") as server,
        pytest.raises(StartFailed, match="server exited: port taken"),
    ):
        server.wait_until(lambda: False)


def test_a_reused_pid_is_not_taken_for_ours():
    us = ProcessId.of(os.getpid())
    assert us.find().pid == os.getpid()
    assert us.model_copy(update={"started_after_boot_s": 0.01}).find() is None
