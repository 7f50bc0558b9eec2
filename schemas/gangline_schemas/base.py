"""What every record shares: immutability, camelCase JSON and a format version."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

# Within one format, changes only add fields that have defaults.
FORMAT = 1

# Resource name to amount: millicores for cpu, whole units (bytes, devices) for the rest.
Amounts = dict[str, int]


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)
