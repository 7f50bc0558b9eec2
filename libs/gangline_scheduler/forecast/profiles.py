"""How one attempt behaves, which is all that a forward simulation has to be told."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gangline_schemas.checks import State
from gangline_schemas.gangs import Slice


class Lag(NamedTuple):
    """A delay in simulated time."""

    ms: int = 0
    # Within one millisecond, the scheduler sees each order as a step of its own, the lowest first.
    order: int = 0


class StatusChange(NamedTuple):
    """Fields of the workload's status that change while it runs."""

    after: Lag
    status: Mapping[str, object]
    # When fewer pods are needed: where those that remain were, which settles which slots go.
    remaining: tuple[Slice, ...] = ()


class Binding(NamedTuple):
    """A pod gets a node, or with None leaves it."""

    after: Lag
    pod: str
    pod_set: str
    span: str | None
    node: str | None


class Verdict(NamedTuple):
    """What a gang's admission checks say, and how long after it has quota."""

    after: Lag = Lag()
    state: State = "Ready"
    requeue_after_ms: int | None = None


class AttemptProfile(NamedTuple):
    """How long each stage of an attempt takes."""

    # These count from the admission. With no end, it runs until it is stopped.
    start: Lag = Lag()
    status_changes: tuple[StatusChange, ...] = (StatusChange(Lag(), {"ready": True}),)
    bindings: Sequence[Binding] = ()
    end: Lag | None = None
    # From the order to stop until the stop is seen, and from then until the pods are gone.
    stop: Lag = Lag()
    drain: Lag = Lag()
    # From the end until the pods are gone, if any are left.
    linger: Lag | None = None
    # Whether its pods find nodes.
    binds: bool = True
    # The API server's message, if it refuses the start.
    refusal: str | None = None
    # None if its admission checks never answer.
    verdict: Verdict | None = Verdict()
