"""The story on a real control plane, with the manifests of the demo's scenario."""

import asyncio
import json
import time
from contextlib import aclosing

import typer
import yaml

from gangline_cli.demo import SCENARIO
from gangline_cli.demo.narrator import PATIENCE_S, Narrator, StoryFailed, chapter, quote
from gangline_cli.demo.stage import Stage, staged
from gangline_kube.cluster import Object
from gangline_ledger.fence import Fence
from gangline_log.connect import open_log
from gangline_log.journal import Cursor
from gangline_schemas import facts as f
from gangline_stack.pod_behaviour import PREFIX
from gangline_stack.processes import Process

_QUEUE_KINDS = ("ResourceFlavor", "ClusterQueue", "LocalQueue")
_RUN_FOR = f"{PREFIX}run-for"


def play(kafka: bool) -> None:
    chapter("A local Kubernetes: two nodes of 8 GPUs, and one with a single shared card")
    with staged(kafka) as stage:
        _start_gangline(stage, kafka)
        asyncio.run(_tell(stage))


def _objects(*kinds: str) -> list[Object]:
    return [each for each in yaml.safe_load_all(SCENARIO.read_text()) if each["kind"] in kinds]


def _submit(stage: Stage, name: str, *, endless: bool = False) -> None:
    job = next(job for job in _objects("Job") if job["metadata"]["name"] == name)
    if endless:
        del job["spec"]["template"]["metadata"]["annotations"][_RUN_FOR]
    stage.create(f"{name}.json", [job])


def _start_gangline(stage: Stage, kafka: bool) -> None:
    typer.echo("  Installing Gangline.")
    stage.gangline("install", show=False)
    config = stage.folder / "config.json"
    config.write_text(json.dumps(*_objects("Configuration")))
    if kafka:
        typer.echo("  Starting the watcher, admission, the evictor and the tables.")
        stage.serve("watcher", "--config", str(config))
        for command in ("admission", "evictor", "tables"):
            stage.serve(command)
    else:
        typer.echo("  Starting `gangline run` on the embedded log.")
        stage.serve("run", "--config", str(config))
    stage.create("queues.json", _objects(*_QUEUE_KINDS))
    for service in stage.services:
        _wait_for_log(service)


def _wait_for_log(service: Process) -> None:
    service.wait_until(lambda: b"opened the log" in service.log_file.read_bytes())


async def _tell(stage: Stage) -> None:
    async with (
        open_log(stage.log_url) as log,
        aclosing(Cursor(log, Fence()).steps(follow=True)) as steps,
    ):
        narrator = Narrator(steps)
        chapter("1. A healthy gang runs")
        # It ends on our word, so that the next one has to wait however slow this machine is.
        _submit(stage, "first", endless=True)
        await narrator.until(f.GangReady, "first")

        chapter("2. A second gang waits for quota, and says why")
        _submit(stage, "second")
        await narrator.until(f.GangDeferred, "second")
        stage.gangline("why", "second")
        stage.plane.run_kubectl("annotate", "pods", "-l", "job-name=first", f"{_RUN_FOR}=8s")
        await narrator.until(f.GangReady, "second")

        chapter("3. Three pods each want most of one card: the gang times out, twice")
        _submit(stage, "one-card")
        await narrator.until(f.GangStarted, "one-card")
        _show_partial_gang(stage)
        await narrator.until(f.GangReleased, "one-card", attempt=2)

        chapter("4. With Gangline and the API server stopped, the log alone gives the final state")
        for service in stage.services:
            service.check()
        stage.stop_services()
        stage.plane.stop_api_server()
        stage.gangline("replay")
        await narrator.conclude(log)


def _show_partial_gang(stage: Stage) -> None:
    words = ("get", "pods", "-l", "job-name=one-card")
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        pods = stage.plane.run_kubectl(*words)
        if (pods.count("Running"), pods.count("Pending")) == (1, 2):
            quote(" ".join(("kubectl", *words)), pods)
            return
        time.sleep(0.3)
    raise StoryFailed("The story did not happen: one-card never had just one pod running.")
