"""Installed as users install it, outside the checkout, Gangline plays the same story."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gangline_stack.programs import kubernetes_bin
from tests.support.cluster import needs_programs

pytestmark = [pytest.mark.real, pytest.mark.soak, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


def _wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def _git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [_wheel, _git_url])
def test_an_installed_gangline_plays_the_demo(source, tmp_path):
    with needs_programs():
        kubernetes_bin()
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}, "text": True}
    subprocess.check_call([programs / "pip", "install", "-q", source(tmp_path / "dist")], **outside)
    told = subprocess.check_output([programs / "gangline", "demo"], **outside)
    assert "kubectl create -f one-card.json" in told
    assert "The story happened" in told
