"""Every audit record in order, from the log or else a page at a time from a server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

from gangline_api.client import Origin
from gangline_api.client.sourcing import log_url
from gangline_api.questions import AskAudit
from gangline_log.connect import open_log
from gangline_schemas.audit import AuditEvent

_POLL_S = 1.0


async def audit_events(where: Origin, follow: bool) -> AsyncGenerator[AuditEvent, None]:
    if not where.server and (url := await log_url(where)):
        from gangline_log.history import audit_trail

        async with open_log(url) as log:
            async for event in audit_trail(log, follow=follow):
                yield event
        return

    from gangline_api.client.remote import forwarded, from_server, on_cluster

    async with AsyncExitStack() as exits:
        if not (server := where.server):
            cluster = await exits.enter_async_context(on_cluster(where))
            server = await exits.enter_async_context(forwarded(cluster, where))
        question = AskAudit()
        while True:
            page = await from_server(server, question)
            for event in page.events:
                yield event
            if not (page.more or follow):
                return
            await asyncio.sleep(0 if page.more else _POLL_S)
            question = AskAudit(after_step=page.step, after_ms=page.step_ms)
