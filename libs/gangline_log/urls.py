"""What a log's URL names."""

import re
from dataclasses import dataclass
from pathlib import Path

from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import DEFAULT_PREFIX, Topic

_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.ASCII)
_PREFIX = re.compile(r"[\w.-]{1,200}", re.ASCII)
_KAFKA_FORM = "kafka://HOST:PORT[,HOST:PORT][/PREFIX]"


@dataclass(frozen=True)
class KafkaUrl:
    """The brokers and the topic prefix of a Kafka log."""

    servers: tuple[str, ...]
    prefix: str = DEFAULT_PREFIX

    @property
    def address(self) -> str:
        return ",".join(self.servers)

    def name(self, topic: Topic) -> str:
        return f"{self.prefix}{topic}"


def parse_log_url(url: str) -> Path | KafkaUrl:
    """The file of an embedded log, or the brokers and prefix of a Kafka one."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() == "kafka":
        return _parse_kafka(rest)
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return Path(rest[1:]).expanduser()
    # The URL is not repeated here or below, since a mistaken one may hold a password.
    raise GanglineError(
        f"The log must be sqlite:///PATH (four slashes for an absolute path) or {_KAFKA_FORM}."
    )


def _parse_kafka(rest: str) -> KafkaUrl:
    if "@" in rest or "?" in rest:
        raise GanglineError(
            "A Kafka URL takes no credentials or options. "
            "Set GANGLINE_KAFKA_USERNAME, GANGLINE_KAFKA_PASSWORD and the like instead."
        )
    address, _, prefix = rest.rstrip("/").partition("/")
    servers = tuple(server.strip() for server in address.split(","))
    for server in servers:
        match = _SERVER.fullmatch(server)
        if not match or not 0 < int(match[1]) < 2**16:
            raise GanglineError(f"Each Kafka broker needs a host and a port: {_KAFKA_FORM}.")
    if not prefix:
        return KafkaUrl(servers)
    if not _PREFIX.fullmatch(prefix):
        raise GanglineError("A Kafka topic prefix has up to 200 letters, digits, '.', '_' and '-'.")
    return KafkaUrl(servers, prefix if prefix[-1] in "._-" else f"{prefix}.")
