"""The records on the `journal` and `snapshots` topics."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from gangline_schemas.base import Model
from gangline_schemas.facts import Fact
from gangline_schemas.topics import Topic


class Entry(Model):
    """What every journal record carries to name its log, its writer and its time."""

    format: Literal[1] = 1
    # The uid of the cluster's kube-system namespace, and the nonce of the log's first claim
    # or latest restore.
    cluster: str
    log: str
    epoch: int
    nonce: str
    time_ms: int


class Claim(Entry):
    """A process means to lead. It counts only if its epoch exceeds the current one."""

    type: Literal["Claim"] = "Claim"


class Step(Entry):
    """It counts only if epoch and nonce are the leader's, and its number is the next."""

    type: Literal["Step"] = "Step"
    number: int
    core: int
    # By input topic, the offset after the last record that this step observed.
    positions: dict[Topic, int]
    # The scheduler looked at every gang anew, so verifying can begin here.
    fresh: bool = False
    facts: tuple[Fact, ...] = ()


ENTRY: TypeAdapter[Claim | Step] = TypeAdapter(Annotated[Claim | Step, Field(discriminator="type")])


class Chunk(Model):
    """Part of a snapshot. The parts' data, joined, is the state as gzipped JSON in base64."""

    format: Literal[1] = 1
    snapshot: str
    index: int
    count: int
    # The journal offset after the last record that the snapshot includes, and its time.
    position: int
    time_ms: int
    data: str


class NameIndex(Model):
    """The gangs that a stretch of the journal speaks of. It lies on the `snapshots` topic."""

    format: Literal[1] = 1
    type: Literal["NameIndex"] = "NameIndex"
    # The journal offsets of the stretch's first record, and after its last.
    start: int
    end: int
    # How many records earlier the one before it lies. A restore moves all of them alike.
    back: Annotated[int, Field(gt=0)] | None = None
    # The CRC-32 of each name and uid as a JSON string, in eight hexadecimal digits.
    hashes: str
