"""The API service as a process. It only reads, so any number may run."""

from gangline_api.queries.following import FollowedLog
from gangline_api.server import application, serve_app


async def serve(log_url: str, host: str, port: int) -> None:
    async with FollowedLog(log_url) as log:
        await serve_app(application(log.ask, [host]), host, port)
