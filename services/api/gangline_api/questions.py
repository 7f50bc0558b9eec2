"""What can be asked. A question's fields are the parameters of its route under /api/v1/."""

from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from gangline_api import answers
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
    pass


class NotFound(BadQuestion):
    pass


class Question(Model, Generic[A]):
    model_config = ConfigDict(extra="forbid")
    route: ClassVar[str]
    answer: ClassVar[type[Model]]


class Dated(Question[A], Generic[A]):
    # As `times.parse_time_ms` reads it. None is now.
    at: Text | None = None
    limit: Limit = 50


class AskStatus(Dated[answers.Status]):
    route, answer = "status", answers.Status
    namespace: Text | None = None
    # A ClusterQueue.
    queue: Text | None = None
    # They are most of an answer's cost.
    estimates: bool = True


class AskProgress(Question[answers.Progress]):
    route, answer = "progress", answers.Progress


class AboutGang(Dated[A], Generic[A]):
    # NAME, KIND/NAME, NAMESPACE/NAME, NAMESPACE/KIND/NAME, or a uid.
    gang: Text
    namespace: Text | None = None
    # With no namespace all are searched, and this one wins when several have the name.
    home: Text | None = None


class AskWhy(AboutGang[answers.Why]):
    route, answer = "why", answers.Why
    limit: Limit = 10
    estimates: bool = True


class AskHistory(AboutGang[answers.History]):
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
    route, answer = "nodes", answers.Nodes
    limit: Limit = 200
    offset: Annotated[int, Field(ge=0)] = 0


class AskPool(Dated[answers.Pool]):
    route, answer = "pool", answers.Pool
    name: Text
    limit: Limit = 200


class AskProspect(Question[answers.Prospect]):
    route, answer = "prospect", answers.Prospect
    namespace: Text
    # A GangSpec as JSON.
    spec: Annotated[str, Field(max_length=MAX_SPEC_BYTES)]


class AskUsage(Question[answers.Usage]):
    route, answer = "usage", answers.Usage
    # Keys, with commas between them.
    by: Text = "project"
    since: Text | None = None
    until: Text | None = None


class AskAudit(Question[answers.AuditPage]):
    route, answer = "audit", answers.AuditPage
    after_step: int = Field(default=0, ge=0)
    after_ms: int = Field(default=0, ge=0)
    # A page ends with the step that reaches it.
    limit: Limit = 5000


def explain_invalid(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
