import tomllib
from pathlib import Path


def test_the_version_is_the_packages(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cli.text("--version") == f"gangline {project['version']}\n"
