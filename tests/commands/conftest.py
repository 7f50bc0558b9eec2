import json
import sys
from typing import NamedTuple

import pytest

from gangline_cli.main import main
from tests.commands import logs


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Command:
    """`gangline`, in this process, with no log, server or kubeconfig but those it is given."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, *args):
        self._monkeypatch.setattr(sys, "argv", ["gangline", *map(str, args)])
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Done(ended.value.code or 0, *self._capsys.readouterr())

    def text(self, *args):
        done = self(*args)
        assert done.code == 0, done.err
        return done.out

    def json(self, *args):
        return json.loads(self.text(*args, "-o", "json"))

    def error(self, *args):
        done = self(*args)
        assert (done.code, done.out) == (1, "")
        assert len(done.err.splitlines()) <= 2
        return done.err


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    for name in ("GANGLINE_LOG", "COLUMNS", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    default = f"sqlite:///{tmp_path / 'default.db'}"
    monkeypatch.setattr("gangline_api.client.sourcing.default_log_url", lambda: default)
    return Command(monkeypatch, capsys)


@pytest.fixture(scope="session")
def busy_log(tmp_path_factory):
    return logs.recorded(logs.busy_morning, tmp_path_factory.mktemp("logs") / "busy.db")


@pytest.fixture
def busy(cli, busy_log, monkeypatch):
    monkeypatch.setenv("GANGLINE_LOG", busy_log)
    return cli
