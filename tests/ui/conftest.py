import asyncio
import os
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from gangline_cli.commands.simulate import play_scenario
from gangline_sim.site import simulated
from tests.support.browser import LAPTOP, NoBrowser, chromium, serving

SHOWCASE = Path(__file__).parents[2] / "examples/scenarios/showcase.yaml"
expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    try:
        async with chromium() as launched:
            yield launched
    except NoBrowser as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A script error, a breach of the content security policy or another host fails the test."""
    problems = []
    async with await browser.new_page(viewport=LAPTOP) as tab:
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        tab.on("request", lambda sent: "//127.0.0.1:" in sent.url or problems.append(sent))
        yield tab
    assert problems == []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def showcase():
    played = await asyncio.to_thread(play_scenario, [SHOWCASE])
    async with simulated(played, SHOWCASE.name) as site, serving(site) as url:
        yield url
