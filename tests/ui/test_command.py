"""`gangline ui` as a process, and what its server refuses."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.server import application
from gangline_cli.commands.ui import ui
from gangline_log.connect import open_log
from gangline_schemas.errors import GanglineError
from tests.commands.logs import queue, recorded
from tests.support.scenario_manifests import flavor, job


@pytest.fixture(scope="module")
def log_url(tmp_path_factory):
    async def story(world):
        await world.apply([flavor("default"), *queue("team", gpus=8), job("train", "team", gpus=8)])
        await world.advance(1000)

    return recorded(story, tmp_path_factory.mktemp("ui") / "log.db")


@asynccontextmanager
async def running(*options):
    command = sys.executable, "-m", "gangline_cli", "ui", "--listen=127.0.0.1:0", *options
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        url = re.search(r"http://\S+", (await process.stdout.readline()).decode())[0]
        async with aiohttp.ClientSession(url) as client:
            yield client
    finally:
        process.terminate()
        await process.wait()


async def test_it_serves_a_log_and_refuses_another_host_name(log_url):
    async with running("--log", log_url) as client:
        home = await client.get("/")
        assert "default-src 'none'" in home.headers["Content-Security-Policy"]
        assert "<title>Gangline" in await home.text()
        assert (await (await client.get("/api/v1/status")).json())["running"]["total"] == 1
        for path in ("/overview", "/static/app.js", "/api/v1/status"):
            assert (await client.get(path, headers={"Host": "elsewhere.example"})).status == 403
        assert (await client.post("/overview")).status == 405


async def test_it_passes_questions_to_a_query_server_and_says_when_that_is_gone(log_url):
    async with (
        open_log(log_url) as log,
        Source(log) as source,
        TestServer(application(partial(ask, source))) as server,
        running("--server", str(server.make_url("/"))) as client,
    ):
        why = await client.get("/api/v1/why?gang=train&estimates=false")
        assert (await why.json())["gang"]["state"] == "Running"
        assert (await client.get("/api/v1/why?gang=other")).status == 404
        await server.close()
        assert (await client.get("/api/v1/progress")).status == 503


def test_two_sources_are_refused(log_url, tmp_path):
    with pytest.raises(GanglineError, match="only one of"):
        ui(scenario=[tmp_path / "scenario.yaml"], log=log_url)
