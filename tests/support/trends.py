"""A log's trends, as its journal gives them and as its topic has them."""

import json

from gangline_ledger.fence import Fence
from gangline_ledger.ledger import Ledger
from gangline_ledger.trends import Trends, Window
from gangline_log import history
from gangline_log.journal import Cursor
from gangline_log.tables import stored
from gangline_schemas.topics import Topic
from gangline_schemas.trends import QueueHour
from gangline_sim.world import World
from tests.support.billing import DAY, furnish, job, values


async def folded_hours(log):
    trends = Trends(Ledger(), Fence(), {}.get)
    async for step in Cursor(log, Fence()).steps():
        trends.take(step)
    return {Window.of(value): value for value in trends.changes()}


async def published_hours(log):
    """The last record of each key, which is all that compaction would leave."""
    return {Window.of(value): value async for _, value in stored(log, Topic.TRENDS, QueueHour)}


async def trends_are_published(log):
    done = (await history.progress(log)).trends
    return done and done.step == json.loads((await values(log, Topic.JOURNAL))[-1])["number"]


async def worsening():
    """Three days, on each of which a gang waits an hour longer. The log, and the time."""
    async with World(views=False) as world:
        await furnish(world)
        for day in (1, 2, 3):
            await world.apply([job(f"{name}-{day}", f"{day}h", gpus=8) for name in "ab"])
            await world.advance(DAY)
        return world.log, world.clock.now_ms() - 1
