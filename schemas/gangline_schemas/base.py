"""What every record shares: immutability, camelCase JSON and a format version."""

from hashlib import blake2b
from typing import Self, cast
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

# Within one format, changes only add fields that have defaults.
FORMAT = 1

# Resource name to amount: millicores for cpu, whole units (bytes, devices) for the rest.
Amounts = dict[str, int]


class Model(BaseModel):
    """The base of every record: immutable, and camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)

    def evolve(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    def shared(self) -> Self:
        """One object for all that are equal. A model is large, and many gangs are alike."""
        return cast(Self, _SHARED.setdefault((type(self), blake2b(self.encode()).digest()), self))


_SHARED: WeakValueDictionary[tuple[type[Model], bytes], Model] = WeakValueDictionary()
