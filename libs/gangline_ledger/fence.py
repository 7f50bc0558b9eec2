"""Which journal records count. Every reader applies this, so an old leader changes nothing."""

from pydantic import Field

from gangline_schemas.base import Model
from gangline_schemas.journal import Claim, Step
from gangline_schemas.topics import INPUTS, Topic


class Fence(Model):
    """Where a reader of the journal stands."""

    # The journal offset to read next.
    offset: int = 0
    cluster: str = ""
    log: str = ""
    epoch: int = 0
    nonce: str = ""
    number: int = 0
    time_ms: int = 0
    positions: dict[Topic, int] = Field(default_factory=lambda: dict.fromkeys(INPUTS, 0))

    def accepts(self, entry: Claim | Step) -> bool:
        if isinstance(entry, Claim):
            return entry.epoch > self.epoch
        return (entry.epoch, entry.nonce, entry.number) == (self.epoch, self.nonce, self.number + 1)

    def after(self, entry: Claim | Step, offset: int) -> "Fence":
        changes: dict[str, object] = {"offset": offset + 1}
        if self.accepts(entry):
            changes |= {"epoch": entry.epoch, "nonce": entry.nonce}
            # Every leader repeats the name that it found, and only a restore gives another.
            changes |= {"cluster": self.cluster or entry.cluster, "log": entry.log}
            if isinstance(entry, Step):
                changes |= {"number": entry.number, "positions": entry.positions}
                changes["time_ms"] = entry.time_ms
        return self.model_copy(update=changes)
