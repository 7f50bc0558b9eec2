"""The order within a ClusterQueue.

A gang goes by its group's rank, then by priority, then by length, and then by age. The gangs of a
group are those that always have the same rank: those of one LocalQueue or user where the queue is
ordered by usage, and those that are over a budget and may take only what is idle. A gang that has
waited for the queue's maximum counts as having no usage and no length.
"""

from math import inf
from typing import NamedTuple

from gangline_ledger.deadlines import overdue_at_ms, stated_limit_ms
from gangline_ledger.gang import Gang
from gangline_ledger.ledger import Ledger
from gangline_ledger.policies import Policies
from gangline_ledger.shares import accounts_of
from gangline_schemas.inputs import Due
from gangline_schemas.policy import ClusterQueue, LocalQueue

_OVERDUE = -1
_NO_LIMIT = 1 << 62


class Group(NamedTuple):
    """What a gang's rank comes from."""

    idle_only: bool = False
    # The accounts whose usage counts, if any.
    local_queue: str | None = None
    user: str | None = None


class Standing(NamedTuple):
    """What its queue's order makes of a gang, beyond its priority and its age."""

    group: Group = Group()
    length_ms: int = 0

    @property
    def overdue(self) -> bool:
        return self.length_ms == _OVERDUE

    @property
    def limit_ms(self) -> int | None:
        return None if self.length_ms in (_OVERDUE, _NO_LIMIT) else self.length_ms


class Rank(NamedTuple):
    """A group's standing at one moment. The least goes first."""

    idle_only: bool
    usage: float
    user_usage: float


class Place(NamedTuple):
    """A gang's place in its pending queue. The least goes first."""

    # One list of one number for the whole group, so that a new rank moves all of it at once.
    rank: list[int]
    negated_priority: int
    length_ms: int
    queued_ms: int
    position: int
    uid: str

    @property
    def overdue(self) -> bool:
        return self.length_ms == _OVERDUE


PLAIN = Standing()


def is_by_usage(queue: ClusterQueue, policies: Policies) -> bool:
    return queue.by_usage and policies.settings.usage_sharing is not None


def standing_of(gang: Gang, policies: Policies, waited: Due | None) -> Standing:
    """`waited` is the evictor's report that the gang's maximum wait is over."""
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    spent = policies.allowances.spent_for(gang)
    if queue is None or not (spent or queue.by_usage or queue.max_wait_ms is not None):
        return PLAIN
    if waited and not spent and waited.at_ms >= (overdue_at_ms(gang, policies) or inf):
        return Standing(length_ms=_OVERDUE)
    group, length_ms = Group(idle_only=spent is not None), 0
    if is_by_usage(queue, policies):
        group = usage_group(gang, policies)._replace(idle_only=group.idle_only)
    if queue.strategy == "ShortestFirst":
        length_ms = _NO_LIMIT if (limit_ms := stated_limit_ms(gang)) is None else limit_ms
    return Standing(group, length_ms)


def usage_group(gang: Gang, policies: Policies) -> Group:
    name, user = accounts_of(gang)
    local = policies.get(LocalQueue, name)
    return Group(local_queue=name, user=user if local and local.by_user else None)


def rank_of(group: Group, ledger: Ledger, now_ms: int) -> Rank:
    if group.local_queue is None:
        return Rank(group.idle_only, -inf, 0)
    local = ledger.policies.get(LocalQueue, group.local_queue)
    weight = local.weight if local else 1
    usage = ledger.shares.score(group.local_queue, now_ms) / weight if weight else inf
    return Rank(
        group.idle_only, usage, ledger.shares.score(group.user, now_ms) if group.user else 0
    )


def place_of(gang: Gang, standing: Standing, rank: list[int]) -> Place:
    key = gang.queue_key
    return Place(
        rank, key.negated_priority, standing.length_ms, key.queued_ms, key.position, key.uid
    )
