"""The questions about usage and audit, and their answers as public JSON."""

from pydantic import Field

from gangline_cli.queries.questions import Limit, Question, Text
from gangline_schemas.audit import AuditEvent
from gangline_schemas.base import Model


class UsageTotal(Model):
    """Decimals are strings, rounded to six places."""

    # Its value for each of the keys asked for.
    group: dict[str, str]
    resource: str
    # What `hours` counts: core, GiB or unit.
    unit: str
    hours: str
    # The part of `hours` that ended in an eviction.
    lost_hours: str
    # None when none of it had a price.
    cost: str | None = None


class Usage(Model):
    by: tuple[str, ...]
    since_ms: int
    until_ms: int
    rows: tuple[UsageTotal, ...]
    cost: str | None = None


class AskUsage(Question[Usage]):
    route, answer = "usage", Usage
    # Keys, with commas between them.
    by: Text = "project"
    since: Text | None = None
    until: Text | None = None


class AuditPage(Model):
    events: tuple[AuditEvent, ...]
    # The last step read, and its time: ask for what comes after them.
    step: int
    step_ms: int
    more: bool


class AskAudit(Question[AuditPage]):
    route, answer = "audit", AuditPage
    after_step: int = Field(default=0, ge=0)
    after_ms: int = Field(default=0, ge=0)
    # A page ends with the step that reaches it.
    limit: Limit = 5000
