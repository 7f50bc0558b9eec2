"""Which function answers which question."""

from collections.abc import Awaitable, Callable
from typing import Any

from gangline_cli.queries import accounting, gang, nodes, pool, status, submission, timeline
from gangline_cli.queries import questions as q
from gangline_cli.queries.accounts import AskAudit, AskUsage
from gangline_cli.queries.source import Source

ANSWERERS: dict[type[q.Question[Any]], Callable[[Source, Any], Awaitable[Any]]] = {
    q.AskStatus: status.status,
    q.AskProgress: status.progress,
    q.AskNodes: nodes.nodes,
    q.AskPool: pool.pool,
    q.AskProspect: submission.prospect,
    q.AskWhy: gang.why,
    q.AskHistory: gang.history,
    q.AskTimeline: timeline.timeline,
    AskUsage: accounting.usage,
    AskAudit: accounting.audit,
}


async def ask(source: Source, question: q.Question[q.A]) -> q.A:
    async with source.turn():
        answer: q.A = await ANSWERERS[type(question)](source, question)
        return answer
