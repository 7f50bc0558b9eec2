"""Headless Chromium and a served page, for tests, the benchmark and the README's picture."""

import shutil
from contextlib import asynccontextmanager

from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright

from gangline_api.page.site import application

LAPTOP = {"width": 1280, "height": 800}
DRAWN = "main[aria-busy=false]"


class NoBrowser(Exception):
    pass


@asynccontextmanager
async def chromium():
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        raise NoBrowser("chromium is not on the PATH; on Debian, run apt-get install chromium")
    async with async_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        async with await playwright.chromium.launch(executable_path=path, args=flags) as browser:
            yield browser


@asynccontextmanager
async def serving(site, port=0):
    """The page's URL, on loopback."""
    async with TestServer(application(site), port=port) as server:
        yield str(server.make_url("/"))
