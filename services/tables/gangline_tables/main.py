"""The tables as a process."""

import asyncio

from gangline_log.urls import KafkaUrl, parse_log_url
from gangline_process.process import Process
from gangline_schemas.errors import GanglineError
from gangline_tables import app


async def serve_tables(process: Process) -> None:
    if not isinstance(parse_log_url(process.log_url), KafkaUrl):
        raise GanglineError(
            "The tables run only on Kafka: give --log kafka://HOST:PORT. On the embedded log,"
            " `gangline audit` and `gangline usage` read the journal itself."
        )
    ready = asyncio.Event()
    process.health.waits["tables"] = lambda: [] if ready.is_set() else ["the tables to catch up"]
    async with process.opened_log():
        await app.run(process.log_url, ready)
