"""A new user's first commands, as the manual has them, in one shell."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gangline_stack.programs import kubernetes_bin
from tests.manual.pages import REPOSITORY, shell_block, tokens
from tests.support.cluster import needs_programs

TUTORIAL = REPOSITORY / "docs/tutorial.md"
_VARYING = re.compile(r"train-\w+|\d{4}-\d\d-\d\dT[\d:.]+Z|\b(\d+(ms|[ms]))+\b")
# A person would wait for the Jobs to start before going on, unless `gangline run` had ended.
_ONCE_RUNNING = """
until [ "$(kubectl get pods -A --field-selector=status.phase=Running -o name | wc -l)" = {pods} ]
do kill -0 %1; sleep 1; done
gangline status -o json > {name}.json
"""


def first_steps():
    *first, clean_up = shell_block(REPOSITORY / "README.md", "Try it by hand").splitlines()
    return "\n".join([*first, _ONCE_RUNNING.format(pods=4, name="one"), clean_up])


def tutorial_steps():
    """Each block after the one that installs, with what it prints in a file of its own."""
    _, *steps = (token.content for token in tokens(TUTORIAL) if token.info == "sh")
    return "\n".join(f"{{ {step}}} > step-{number}.txt" for number, step in enumerate(steps))


def shown_in_tutorial():
    """Each sample of output, by the number of the step before it."""
    number = -2
    for token in tokens(TUTORIAL):
        number += token.info == "sh"
        if token.info == "text":
            yield number, token.content


def steady_lines(text):
    """Without the names, times and widths that differ from run to run."""
    lines = (" ".join(_VARYING.sub("_", line).split()) for line in text.splitlines())
    return [line for line in lines if line]


def pool_steps():
    up, install, run, *_, clean_up = shell_block(
        REPOSITORY / "README.md", "Try it by hand"
    ).splitlines()
    example = shell_block(REPOSITORY / "docs/pools.md", "Machine pools")
    start = up.replace("stack up", "stack up --nodes 6"), install, run
    look = _ONCE_RUNNING.format(pods=5, name="pool")
    return "\n".join([*start, example, look, clean_up])


def queues_of(status, part):
    return sorted(row["clusterQueue"] for row in json.loads(status.read_text())[part]["items"])


def run_in_one_shell(script, tmp_path):
    with needs_programs():
        kubernetes_bin()
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GANGLINE_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["XDG_STATE_HOME"] = str(tmp_path / "state")
    # Should the stack fail to start, no command may find a cluster of the developer's.
    env["KUBECONFIG"] = str(tmp_path / "no-kubeconfig")
    env.pop("KUBERNETES_SERVICE_HOST", None)
    env.pop("COLUMNS", None)
    where = {"cwd": tmp_path, "env": env}
    shell = subprocess.Popen(["bash", "-exc", script], start_new_session=True, **where)
    try:
        assert shell.wait(timeout=300) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        subprocess.run(["gangline", "stack", "down"], check=True, **where)


@pytest.mark.real
def test_the_readmes_first_steps(tmp_path):
    run_in_one_shell(first_steps(), tmp_path)
    assert queues_of(tmp_path / "one.json", "running") == ["shared", "shared"]
    assert queues_of(tmp_path / "one.json", "waiting") == ["shared"]


@pytest.mark.real
def test_the_tutorial_prints_what_it_shows(tmp_path):
    run_in_one_shell(tutorial_steps(), tmp_path)
    samples = dict(shown_in_tutorial())
    assert samples
    for number, sample in samples.items():
        printed = steady_lines((tmp_path / f"step-{number}.txt").read_text())
        assert [line for line in steady_lines(sample) if line not in printed] == []


@pytest.mark.real
def test_the_pool_examples_gang_runs_on_its_tainted_machines(tmp_path):
    run_in_one_shell(pool_steps(), tmp_path)
    [gang] = json.loads((tmp_path / "pool.json").read_text())["running"]["items"]
    assert (gang["pods"], gang["flavors"]) == (5, ["reserved", "spot"])
