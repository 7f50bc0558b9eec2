"""Our own log lines. A service's are readable on a terminal, and JSON anywhere else."""

import logging
import sys
import time

import orjson
import structlog
from structlog.typing import EventDict, Processor

_REPEAT_S = 15.0
_REMEMBERED = 256


def configure_logging(service: str) -> None:
    def name_service(_logger: object, _level: str, line: EventDict) -> EventDict:
        line["service"] = service
        return line

    shape: list[Processor] = [structlog.processors.add_log_level]
    if sys.stderr.isatty():
        shape.append(structlog.processors.TimeStamper("%H:%M:%S", utc=False))
        plain = structlog.dev.plain_traceback
        shape.append(structlog.dev.ConsoleRenderer(sort_keys=False, exception_formatter=plain))
    else:
        shape += [name_service, structlog.processors.TimeStamper("iso", key="time")]
        shape += [structlog.processors.format_exc_info, _as_json]
    structlog.configure(
        processors=[_WithoutRepeats(), *shape],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries' warnings take the same shape.
    handler = logging.StreamHandler(sys.stderr)
    plain_record = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[plain_record, *shape]))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def log_only_warnings() -> None:
    """For a command, whose standard output belongs to its answer."""
    structlog.configure(
        processors=[structlog.dev.ConsoleRenderer(colors=False)],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def _as_json(_logger: object, _level: str, line: EventDict) -> str:
    return orjson.dumps(line, default=str).decode()


class _WithoutRepeats:
    """An outage fails many requests a second, and one line now and then says as much."""

    def __init__(self) -> None:
        self._said_at: dict[str, float] = {}

    def __call__(self, _logger: object, level: str, line: EventDict) -> EventDict:
        if level == "warning":
            key, now = repr(line), time.monotonic()
            if key in self._said_at and now - self._said_at[key] < _REPEAT_S:
                raise structlog.DropEvent
            if len(self._said_at) >= _REMEMBERED:
                self._said_at.clear()
            self._said_at[key] = now
        return line
