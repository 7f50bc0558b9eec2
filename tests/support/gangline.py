"""Gangline as real processes, on a real control plane and a real log.

    with Gangline(plane, tmp_path) as gangline:   # Or log_url=kafka_url.
        gangline.install()
        gangline.start("run")                     # Or start_services(), one process each.
        gangline.wait_for("GangReady", "train")
        gangline.verify()

Leaving the block ends every process. A failed wait shows the end of each one's output.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from gangline_ledger.fence import Fence
from gangline_log import replay
from gangline_log.connect import open_log
from gangline_log.journal import Cursor
from gangline_schemas import keys
from gangline_schemas.facts import Fact, GangFact
from gangline_stack.processes import Process, free_port
from tests.support.cluster import Kubectl
from tests.support.replay import state_at
from tests.support.waiting import eventually

GANGLINE = str(Path(sys.executable).with_name("gangline"))
SERVICES = ("watcher", "admission", "evictor")


class Told(NamedTuple):
    time_ms: int
    fact: Fact


class Service(Process):
    """`kill()` is kill -9, `stop()` is SIGTERM, and `start()` runs it again on the same port."""

    def __init__(self, command, args, log_file, env):
        self.port = free_port()
        words = [GANGLINE, command, "--listen", f"127.0.0.1:{self.port}", *args]
        super().__init__(words, log_file, env=env)

    def get(self, path):
        """Status and text; status 0 when nothing answers."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, HTTPException) as error:
            return 0, str(error)
        finally:
            connection.close()

    def wait_ready(self):
        self.wait_until(lambda: self.get("/readyz")[0] == 200)
        return self

    def wait_exit(self, timeout=60):
        return self._child.wait(timeout)

    def pause(self):
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def output(self):
        return self.log_file.read_text(errors="replace")

    def lines(self):
        """Its log lines, parsed."""
        return [json.loads(line) for line in self.output().splitlines() if line.startswith("{")]

    def metric(self, name, /, **labels):
        """The sum of the samples that have these labels, or None if there is none."""
        status, text = self.get("/metrics")
        families = text_string_to_metric_families(text if status else "")
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    @property
    def leads(self):
        return bool(self.metric("gangline_leader"))


class Gangline:
    def __init__(self, plane, folder, log_url=None):
        self.plane, self.folder = plane, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_url = log_url or f"sqlite:///{self.folder / 'log.db'}"
        self.kubectl = Kubectl(plane)
        self.env = {"KUBECONFIG": str(plane.kubeconfig), "GANGLINE_LOG": self.log_url}
        self.services = {}
        self._fence, self._told = Fence(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        # pytest shows this only for a test that failed.
        print(self.outputs())

    def install(self, *args):
        self.cli("install", *args)
        return self

    def configure(self, text=None, **fields):
        """Replace the ConfigMap's document: `text`, or a Configuration with these fields."""
        head = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
        patch = {"data": {keys.CONFIG_KEY: text or json.dumps(head | fields)}}
        where = ("configmap", keys.CONFIG_MAP, "-n", keys.SYSTEM_NAMESPACE)
        self.kubectl.run("patch", *where, "--type=merge", "-p", json.dumps(patch))

    def start(self, command="run", *args, name=None, wait=True, env=None):
        """Give a second replica a `name`. `env` overrides, say, KUBECONFIG."""
        name = name or command
        assert name not in self.services or not self.services[name].running, f"{name} runs"
        service = Service(command, args, self.folder / f"{name}.log", self.env | (env or {}))
        self.services[name] = service.start()
        if wait:
            with self.explaining():
                service.wait_ready()
        return service

    def start_services(self, commands=SERVICES):
        started = [self.start(command, wait=False) for command in commands]
        with self.explaining():
            return [service.wait_ready() for service in started]

    def stop(self):
        running = [service for service in self.services.values() if service.running]
        for service in running:
            service.resume()
            os.kill(service.pid, signal.SIGTERM)
        for service in running:
            service.stop()

    def cli(self, *args, check=True, env=None, stdin=""):
        """A finished command, with `.stdout`, `.stderr` and `.returncode`."""
        done = subprocess.run(
            [GANGLINE, *map(str, args)],
            env=os.environ | {"COLUMNS": "200"} | self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert not (check and done.returncode), f"gangline {args} failed:\n{done.stderr}"
        return done

    def json(self, *args):
        return json.loads(self.cli(*args, "-o", "json").stdout)

    def read(self, reader):
        """The result of `await reader(log)`. For tests that are not async themselves."""

        async def opened():
            async with open_log(self.log_url) as log:
                return await reader(log)

        return asyncio.run(opened())

    def facts(self, type=None, name=None, attempt=None):
        """Each as (time_ms, fact), in order. `name` is a workload's."""
        self.read(self._catch_up)
        return [
            told
            for told in self._told
            if type in (None, told.fact.type) and _is_about(told.fact, name, attempt)
        ]

    def wait_for(self, type, name=None, attempt=None, timeout=60):
        """The first such fact, as (time_ms, fact)."""
        with self.explaining(f"no {type} for {name}, attempt {attempt}"):
            return eventually(lambda: self.facts(type, name, attempt), timeout)[0]

    def ledger(self):
        return self.read(state_at)[0].ledger

    def gang(self, name):
        """As the ledger has it, or None."""
        return next((g for g in self.ledger().gangs.values() if g.ref.name == name), None)

    def verify(self):
        """Decide the whole log again, and fail where that differs."""
        verified = self.read(replay.verify)
        assert verified.steps > 0
        return verified

    def outputs(self, lines=40):
        return "\n".join(
            f"--- {name}\n" + "\n".join(service.output().splitlines()[-lines:])
            for name, service in self.services.items()
        )

    @contextmanager
    def explaining(self, note=""):
        """Add the services' last lines to a failure."""
        try:
            yield
        except Exception as error:
            error.add_note(f"{note}\n{self.outputs()}")
            raise

    async def _catch_up(self, log):
        cursor = Cursor(log, self._fence)
        async for step in cursor.steps():
            self._told += [Told(step.time_ms, fact) for fact in step.facts]
        self._fence = cursor.fence


def _is_about(fact, name, attempt):
    if not isinstance(fact, GangFact):
        return attempt is None and name in (None, getattr(fact, "name", None))
    return name in (None, fact.ref.name) and attempt in (None, fact.attempt)
