"""The demo's own cluster, log and services. All are gone when it ends."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from gangline_cli.demo.narrator import StoryFailed, quote
from gangline_kube.cluster import Object
from gangline_stack.control_plane import ControlPlane
from gangline_stack.nodes import default_nodes
from gangline_stack.processes import Process

_GANGLINE = (sys.executable, "-Pm", "gangline_cli")


class Stage:
    """The demo's cluster and services, and the commands that it runs on them."""

    def __init__(self, folder: Path, plane: ControlPlane, log_url: str) -> None:
        self.folder, self.plane, self.log_url = folder, plane, log_url
        self.services: list[Process] = []
        # The user's own settings may name their own cluster, log or broker credentials.
        for name in [name for name in os.environ if name.startswith("GANGLINE_")]:
            del os.environ[name]
        self._env = {"KUBECONFIG": str(plane.kubeconfig), "GANGLINE_LOG": log_url}

    def serve(self, command: str, *arguments: str) -> None:
        words = [*_GANGLINE, command, "--listen", "127.0.0.1:0", *arguments]
        self.services.append(Process(words, self.folder / f"{command}.log", env=self._env).start())

    def stop_services(self) -> None:
        for service in self.services:
            service.stop()

    def gangline(self, *words: str, show: bool = True) -> None:
        env = {"COLUMNS": "110", **os.environ, **self._env}
        done = subprocess.run([*_GANGLINE, *words], env=env, capture_output=True, text=True)
        command = " ".join(("gangline", *words))
        if done.returncode:
            raise StoryFailed(f"`{command}` failed: {done.stderr.strip()}")
        if show:
            quote(command, done.stdout)

    def create(self, file_name: str, objects: list[Object]) -> None:
        path = self.folder / file_name
        path.write_text("\n".join(map(json.dumps, objects)))
        quote(f"kubectl create -f {file_name}", self.plane.run_kubectl("create", "-f", str(path)))


@contextmanager
def staged(kafka: bool) -> Iterator[Stage]:
    with ExitStack() as started:
        folder = Path(started.enter_context(TemporaryDirectory(prefix="gangline-demo-")))
        typer.echo("  Starting etcd, the API server, the controllers and the scheduler.")
        plane = started.enter_context(ControlPlane(folder / "cluster"))
        plane.add_nodes(default_nodes(2))
        log_url = f"sqlite:///{folder / 'log.db'}"
        if kafka:
            from gangline_stack.kafka import Broker

            typer.echo("  Starting Kafka.")
            log_url = f"kafka://{started.enter_context(Broker(folder / 'kafka')).address}"
        stage = Stage(folder, plane, log_url)
        started.callback(stage.stop_services)
        try:
            yield stage
        except StoryFailed:
            for service in stage.services:
                last_lines = service.log_file.read_text(errors="replace").splitlines()[-10:]
                typer.echo("\n".join([f"The last lines of {service.name}:", *last_lines]), err=True)
            raise
