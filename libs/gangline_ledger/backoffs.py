"""Backoff for pods that a controller makes again, kept by their owner's revision.

An eviction deletes such a pod, and its replacement is a new gang. Without this, the replacement
would start at once and fail in the same way, for ever.
"""

from collections.abc import Mapping
from dataclasses import replace

from gangline_ledger.gang import Gang
from gangline_schemas.base import Model

# Nothing tells us that an owner is gone, so its failures are forgotten this long after the last.
_KEPT_MS = 86_400_000


class Backoff(Model):
    """How often an owner's pods have failed in a row, and when the next may start."""

    failures: int
    until_ms: int
    # The flavors on which they timed out.
    avoid: tuple[str, ...] = ()


class Backoffs:
    """Each failing owner's backoff."""

    def __init__(self, by_owner: Mapping[str, Backoff] | None = None) -> None:
        self.by_owner = dict(by_owner or {})

    def of(self, gang: Gang) -> Backoff | None:
        return self.by_owner.get(gang.request.spec.owner or "")

    def inherited_by(self, gang: Gang) -> Gang:
        """The gang, with its owner's failures as its own."""
        shared = self.of(gang)
        return replace(gang, failures=shared.failures, avoid=shared.avoid) if shared else gang

    def note_failure(self, gang: Gang, now_ms: int) -> None:
        """`gang` is as its stop left it. Replicas that fail side by side count once."""
        owner, shared = gang.request.spec.owner, self.of(gang)
        if owner is None or gang.requeue_at_ms is None:
            return
        self.by_owner = {o: b for o, b in self.by_owner.items() if b.until_ms + _KEPT_MS > now_ms}
        self.by_owner[owner] = Backoff(
            failures=max(gang.failures, shared.failures if shared else 0),
            until_ms=max(gang.requeue_at_ms, shared.until_ms if shared else 0),
            avoid=gang.avoid,
        )

    def clear(self, gang: Gang) -> None:
        self.by_owner.pop(gang.request.spec.owner or "", None)
