"""Which function answers which question."""

from collections.abc import Awaitable, Callable
from typing import Any

from gangline_api import questions as q
from gangline_api.queries import (
    accounting,
    gang,
    nodes,
    pool,
    progress,
    status,
    submission,
    timeline,
    trends,
)
from gangline_api.queries.source import Source

ANSWERERS: dict[type[q.Question[Any]], Callable[[Source, Any], Awaitable[Any]]] = {
    q.AskStatus: status.status,
    q.AskProgress: progress.progress,
    q.AskNodes: nodes.nodes,
    q.AskPool: pool.pool,
    q.AskProspect: submission.prospect,
    q.AskWhy: gang.why,
    q.AskHistory: gang.history,
    q.AskTimeline: timeline.timeline,
    q.AskUsage: accounting.usage,
    q.AskTrends: trends.trends,
    q.AskAudit: accounting.audit,
}


async def ask(source: Source, question: q.Question[q.A]) -> q.A:
    """An answerer may hand back the slow rest of its work, which then keeps nobody waiting."""
    async with source.turn():
        found: q.A | Awaitable[q.A] = await ANSWERERS[type(question)](source, question)
    return await found if isinstance(found, Awaitable) else found
