"""What can be asked. A question's fields are the parameters of its route under /api/v1/."""

from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from gangline_api import answers, trend_answers
from gangline_schemas.base import Model
from gangline_schemas.errors import GanglineError
from gangline_schemas.gangs import MAX_SPEC_BYTES

API = "/api/v1"
# Where the chart's pod serves them, on its own loopback.
PORT = 8471
LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
MAX_LIMIT = 10_000

A = TypeVar("A", bound=Model)
Text = Annotated[str, Field(min_length=1, max_length=600)]
Limit = Annotated[int, Field(ge=1, le=MAX_LIMIT)]


class BadQuestion(GanglineError):
    """A question's parameters are wrong."""


class NotFound(BadQuestion):
    """A question names something that the log does not know."""


class Question(Model, Generic[A]):
    """The parameters of one route, and the type of its answer."""

    model_config = ConfigDict(extra="forbid")
    route: ClassVar[str]
    answer: ClassVar[type[Model]]


class Dated(Question[A], Generic[A]):
    """A question that can be asked of a past moment."""

    # As `times.parse_time_ms` reads it. None is now.
    at: Text | None = None
    limit: Limit = 50


class AskStatus(Dated[answers.Status]):
    """Asks what waits and runs."""

    route, answer = "status", answers.Status
    namespace: Text | None = None
    # A ClusterQueue.
    queue: Text | None = None
    # They are most of an answer's cost.
    estimates: bool = True


class AskProgress(Question[answers.Progress]):
    """Asks how far the journal goes."""

    route, answer = "progress", answers.Progress


class AboutGang(Dated[A], Generic[A]):
    """A question about one gang, which is named as people type it."""

    # NAME, KIND/NAME, NAMESPACE/NAME, NAMESPACE/KIND/NAME, or a uid.
    gang: Text
    namespace: Text | None = None
    # With no namespace all are searched, and this one wins when several have the name.
    home: Text | None = None


class AskWhy(AboutGang[answers.Why]):
    """Asks why a gang is where it is."""

    route, answer = "why", answers.Why
    limit: Limit = 10
    estimates: bool = True


class AskHistory(AboutGang[answers.History]):
    """Asks what has happened to a gang."""

    route, answer = "history", answers.History
    limit: Limit = 200


class AskTimeline(Dated[answers.Timeline]):
    """The window ends at `at`, and a `since` that is a duration counts back from there."""

    route, answer = "timeline", answers.Timeline
    since: Text = "1h"
    namespace: Text | None = None
    queue: Text | None = None
    limit: Limit = 100


class AskNodes(Dated[answers.Nodes]):
    """Asks who holds what on each node."""

    route, answer = "nodes", answers.Nodes
    limit: Limit = 200
    offset: Annotated[int, Field(ge=0)] = 0
    # Only the machines of this MachinePool, and only the nodes that have this resource.
    pool: Text | None = None
    resource: Text | None = None


class AskPool(Dated[answers.Pool]):
    """Asks about one MachinePool."""

    route, answer = "pool", answers.Pool
    name: Text
    limit: Limit = 200


class AskProspect(Question[answers.Prospect]):
    """Asks what would become of a gang if it were submitted."""

    route, answer = "prospect", answers.Prospect
    namespace: Text
    # A GangSpec as JSON.
    spec: Annotated[str, Field(max_length=MAX_SPEC_BYTES)]


class AskUsage(Question[answers.Usage]):
    """Asks for usage in a period, by group."""

    route, answer = "usage", answers.Usage
    # Keys, with commas between them.
    by: Text = "project"
    since: Text | None = None
    until: Text | None = None


class AskTrends(Dated[trend_answers.Trends]):
    """Asks how the queues have fared through a period that ends at `at`."""

    route, answer = "trends", trend_answers.Trends
    period: trend_answers.Period = "day"
    queue: Text | None = None


class AskAudit(Question[answers.AuditPage]):
    """Asks for the audit records after a step."""

    route, answer = "audit", answers.AuditPage
    after_step: int = Field(default=0, ge=0)
    after_ms: int = Field(default=0, ge=0)
    # A page ends with the step that reaches it.
    limit: Limit = 5000


def explain_invalid(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
