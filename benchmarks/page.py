"""How each view's load time grows from 1,000 gangs on 100 nodes to 10,000 on 1,000.

    python -m benchmarks.page

A load runs from the browser's navigation to the first frame after the view is drawn, against a
server that has already read its log. Each time is the best of several rounds that alternate
between the two sizes. Start estimates come after the view is drawn, and are not timed.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.figures import Figure
from gangline_api.page.site import Site
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_kube.resources import JOBS
from gangline_log.log import Log
from gangline_runtime.logs import log_only_warnings
from gangline_sim.loop import run
from gangline_sim.site import StoppedClock
from gangline_sim.world import World
from tests.support import scenario_manifests as manifests
from tests.support.browser import DRAWN, LAPTOP, chromium, serving

SMALL, LARGE = 1_000, 10_000
LIMIT = 3
_GANGS_PER_NODE = 10
_QUEUES = 10
_ROUNDS = 5
_VIEWS = {
    "overview": "overview",
    "timeline": "timeline",
    "gang": f"gang?name=default/gang-{SMALL - 1}",
    "nodes": "nodes",
}
_NOTE_WHEN_DRAWN = f"""
window.drawnMs = new Promise((resolve) => new MutationObserver(() => {{
  if (document.querySelector("{DRAWN}"))
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}}).observe(document, {{ subtree: true, attributeFilter: ["aria-busy"] }}));
"""


def load_times_ms() -> dict[str, tuple[float, ...]]:
    log_only_warnings()
    return asyncio.run(_measure([run(_history(gangs)) for gangs in (SMALL, LARGE)]))


async def _history(gangs: int) -> tuple[Log, int]:
    """A full cluster, a tenth of it a pool. No pods are made: planned slots hold the nodes."""
    nodes = gangs // _GANGS_PER_NODE
    pooled = nodes // 10
    quotas = {"shared": {"gpus": 8 * (nodes - pooled) // _QUEUES}, "pool": {"gpus": 8 * pooled}}
    policy = [
        manifests.configuration(waitForPodsReady={"enable": False}),
        manifests.flavor("shared", fixed=True, nodeLabels={"tier": "shared"}),
        *manifests.pool("pool", pooled, all=["100%", ["workload-type", 10]]),
        *(manifests.node(f"node-{n}", {"tier": "shared"}, gpus=8) for n in range(nodes - pooled)),
    ]
    for name in (f"team-{n}" for n in range(_QUEUES)):
        policy.append(manifests.cluster_queue(name, flavors=quotas, cohortName="all"))
        policy.append(manifests.manifest("LocalQueue", name, spec={"clusterQueue": name}))
    async with World(job_controller=False, views=False, keep_facts=False) as world:
        await world.apply(policy)
        await world.advance(1000)
        for n in range(gangs):
            spec = {"suspend": True, "activeDeadlineSeconds": 3600 + n}
            limits = {"limits": {manifests.GPU: str((4, 8, 8)[n % 3])}}
            job = manifests.job(f"gang-{n}", f"team-{n % _QUEUES}", resources=limits, job=spec)
            job["metadata"]["namespace"] = "default"
            world.store.create(JOBS, job)
        await world.advance(60_000)
        assert len(world.admission.ledger.gangs) == gangs
        return world.log, world.clock.now_ms()


async def _measure(histories: list[tuple[Log, int]]) -> dict[str, tuple[float, ...]]:
    async with AsyncExitStack() as stack:
        browser, urls = await stack.enter_async_context(chromium()), []
        for log, now_ms in histories:
            source = await stack.enter_async_context(Source(log, StoppedClock(now_ms)))
            urls.append(await stack.enter_async_context(serving(Site(partial(ask, source)))))
        page = await browser.new_page(viewport=LAPTOP)
        page.set_default_timeout(300_000)
        await page.add_init_script(_NOTE_WHEN_DRAWN)

        async def load_ms(url: str) -> float:
            await page.goto(url)
            drawn_ms = float(await page.evaluate("window.drawnMs"))
            assert await page.locator("main section .card").count(), f"{url} shows nothing"
            await page.goto("about:blank")
            return drawn_ms

        times = {}
        for view, path in _VIEWS.items():
            rounds = [[await load_ms(url + path) for url in urls] for _ in range(_ROUNDS)]
            times[view] = tuple(map(min, zip(*rounds, strict=True)))
        return times


def figures(runs: int) -> Iterator[Figure]:
    for _ in range(runs):
        for view, (small_ms, large_ms) in load_times_ms().items():
            yield Figure(f"Web page, 10,000 gangs / 1,000: {view}", large_ms / small_ms, LIMIT)
