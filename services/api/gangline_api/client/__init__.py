"""Asks a question wherever it can be answered: a log, a query server, or the cluster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    """The places that a user named. Each that is None is found by its default."""

    log: str | None = None
    server: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
