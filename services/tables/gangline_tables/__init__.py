"""Admission's read side: audit records, quota use and usage, folded from the journal."""

import asyncio


async def run_tables(log_url: str, ready: asyncio.Event | None = None) -> None:
    """Keep `audit`, `quotas` and `usage` on a Kafka log, until cancelled.

    `ready` is set while this replica has caught up, or stands by for another.
    """
    from gangline_tables import app

    await app.run(log_url, ready or asyncio.Event())
