"""The API service as a process. It only reads, so any number may run."""

from gangline_api.queries.source import Source
from gangline_api.server import application, serve_app
from gangline_log.connect import open_log


async def serve(log_url: str, host: str, port: int) -> None:
    async with open_log(log_url) as log, Source(log) as source:
        await serve_app(application(source, [host]), host, port)
