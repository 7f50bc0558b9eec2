"""A workload that asks for a longer timeout than it will get."""

from collections.abc import Iterator

from gangline_check.context import CheckContext
from gangline_check.findings import Finding, warning
from gangline_check.fitting import queued_gang
from gangline_check.shapes import mappings_in
from gangline_ledger.deadlines import capped_ms
from gangline_schemas import keys
from gangline_schemas.documents import Document
from gangline_schemas.durations import format_duration


def check_timeouts(document: Document, around: CheckContext) -> Iterator[Finding]:
    settings = around.settings_in_force
    if not (settings and settings.readiness.enabled and (gang := queued_gang(document, around))):
        return
    readiness, options = settings.readiness, gang[1].options
    timeouts = (
        (keys.READY_TIMEOUT, options.ready_timeout_ms, readiness.timeout_ms),
        (keys.RECOVERY_TIMEOUT, options.recovery_timeout_ms, readiness.recovery_timeout_ms),
    )
    for key, asked_ms, usual_ms in timeouts:
        if asked_ms and (given_ms := capped_ms(asked_ms, usual_ms, readiness)) < asked_ms:
            paths = ((*path, key) for path, each in mappings_in(document.body) if key in each)
            text = (
                f"it is above gangline.maxTimeout, so the gang gets {format_duration(given_ms)}; "
                "lower it, or have that setting raised"
            )
            yield warning(document, next(paths, ()), text)
