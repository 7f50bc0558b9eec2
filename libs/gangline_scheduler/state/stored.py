"""All that the scheduler decides from: the ledger, and the cache of the cluster."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import chain, groupby
from typing import NamedTuple

from pydantic import ValidationError

from gangline_ledger.ledger import Ledger
from gangline_scheduler.state.cache import Cache
from gangline_schemas.facts import Fact, GangFact, RecordsSetAside
from gangline_schemas.inputs import INPUT, AnyInput
from gangline_schemas.topics import Topic


class Input(NamedTuple):
    """One record of an input topic."""

    topic: Topic
    offset: int
    # A record that cannot be read is what is wrong with it.
    record: AnyInput | str


def decode(topic: Topic, offset: int, value: bytes) -> Input:
    try:
        return Input(topic, offset, INPUT.validate_json(value))
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        where = ".".join(map(str, first["loc"])) or "the record"
        return Input(topic, offset, f"{where}: {first['msg']}"[:300])


def set_aside(inputs: Iterable[Input]) -> Iterator[RecordsSetAside]:
    unreadable = (each for each in inputs if isinstance(each.record, str))
    for topic, (first, *rest) in groupby(unreadable, lambda each: each.topic):
        problem, count = str(first.record), 1 + len(rest)
        yield RecordsSetAside(topic=topic, offset=first.offset, problem=problem, count=count)


class StoredState:
    """The ledger and the cache, as a snapshot stores them."""

    def __init__(self, snapshot: Iterable[bytes] = ()) -> None:
        """The snapshot's lines are read twice."""
        self.ledger = Ledger.load(snapshot)
        self.cache = Cache(self.ledger.gangs)
        self.cache.load(snapshot)

    def apply(self, fact: Fact, now_ms: int) -> None:
        self.ledger.apply(fact, now_ms)
        if isinstance(fact, GangFact) and fact.gang not in self.ledger.gangs:
            self.cache.forget(fact.gang)

    def replay(self, inputs: Iterable[Input], facts: Iterable[Fact], now_ms: int) -> None:
        """Take one journalled step, without deciding again."""
        for _, offset, record in inputs:
            if not isinstance(record, str):
                self.cache.observe(record, offset)
        for fact in facts:
            self.apply(fact, now_ms)

    def observe(self, inputs: Sequence[Input]) -> list[Fact]:
        """Take inputs and decide nothing, as a new leader does until it has caught up."""
        facts: list[Fact] = [*set_aside(inputs)]
        self.replay(inputs, facts, 0)
        return facts

    def dump(self) -> Iterator[bytes]:
        return chain(self.ledger.dump(), self.cache.dump())

    def copy(self) -> "StoredState":
        """Records and gangs never change, so the copy shares them."""
        return deepcopy(self)
