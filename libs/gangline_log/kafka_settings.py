"""How to reach a secured Kafka, from `GANGLINE_KAFKA_*` environment variables."""

import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from aiokafka.abc import AbstractTokenProvider

from gangline_schemas.errors import GanglineError

_PREFIX = "GANGLINE_KAFKA_"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(frozen=True)
class Secret:
    """A value, or a file that is read at each use so that it can be rotated."""

    variable: str
    source: str | Path = field(repr=False)

    def reveal(self) -> str:
        if isinstance(self.source, str):
            return self.source
        # The path is left out of messages, since it is where a secret is put by mistake.
        try:
            if value := self.source.read_text(encoding="utf-8-sig").strip():
                return value
            cause: str | None = "it is empty"
        except OSError as error:
            cause = error.strerror
        except UnicodeError:
            cause = "it is not UTF-8 text"
        raise GanglineError(f"Cannot read the file that {self.variable}_FILE names: {cause}.")


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Gives aiokafka the current OAuth token."""

    def __init__(self, token: Secret) -> None:
        self._token = token

    async def token(self) -> str:
        try:
            return self._token.reveal().strip()
        except GanglineError as error:
            # To aiokafka this is one failed connection; any other error would end its tasks.
            raise OSError(str(error)) from None


@dataclass(frozen=True)
class KafkaSettings:
    """The TLS and SASL settings for a broker."""

    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = field(default=None, repr=False)
    key_password: Secret | None = None
    mechanism: str | None = None
    username: Secret | None = None
    password: Secret | None = None
    token: Secret | None = None
    replication_factor: int | None = None  # None leaves it to the broker.

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        given = {
            name.removeprefix(_PREFIX): value
            for name, value in environment.items()
            if name.startswith(_PREFIX) and value
        }
        files = {
            name: Path(given[name]).expanduser()
            for name in ("CA_FILE", "CERT_FILE", "KEY_FILE")
            if name in given
        }
        if "KEY_FILE" in files and "CERT_FILE" not in files:
            raise GanglineError(f"{_PREFIX}KEY_FILE needs {_PREFIX}CERT_FILE too.")
        secrets = {
            name: secret
            for name in ("USERNAME", "PASSWORD", "TOKEN", "KEY_PASSWORD")
            if (secret := _secret(given, name))
        }
        return cls(
            tls=_tls(given, has_files=bool(files)),
            ca_file=files.get("CA_FILE"),
            cert_file=files.get("CERT_FILE"),
            key_file=files.get("KEY_FILE"),
            key_password=secrets.get("KEY_PASSWORD"),
            mechanism=_mechanism(given, secrets),
            username=secrets.get("USERNAME"),
            password=secrets.get("PASSWORD"),
            token=secrets.get("TOKEN"),
            replication_factor=_replication_factor(given),
        )

    @property
    def security_protocol(self) -> str:
        transport = "SSL" if self.tls else "PLAINTEXT"
        return f"SASL_{transport}" if self.mechanism else transport

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        what = "CA_FILE must name a PEM file of certificates"
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                what = "CERT_FILE, KEY_FILE and KEY_PASSWORD must give a PEM certificate and key"
                # With no password at all, OpenSSL would ask for one on the terminal.
                password = self.key_password.reveal() if self.key_password else ""
                context.load_cert_chain(self.cert_file, self.key_file, password)
        except OSError as error:
            raise GanglineError(f"{_PREFIX}{what}: {error.strerror}.") from None
        return context

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client. They hold secrets: never log them."""
        options = {"security_protocol": self.security_protocol, "ssl_context": self.ssl_context()}
        sasl: dict[str, Any] = {"sasl_mechanism": self.mechanism} if self.mechanism else {}
        if self.token:
            sasl["sasl_oauth_token_provider"] = TokenProvider(self.token)
        if self.username and self.password:
            sasl["sasl_plain_username"] = self.username.reveal()
            sasl["sasl_plain_password"] = self.password.reveal()
        return options | sasl

    def redact(self, text: str) -> str:
        """For text that a broker or a library wrote."""
        for secret in (self.password, self.token, self.key_password):
            with suppress(GanglineError):
                if secret and (value := secret.reveal().strip()):
                    text = text.replace(value, "***")
        return text


def _secret(given: Mapping[str, str], name: str) -> Secret | None:
    variable = f"{_PREFIX}{name}"
    if f"{name}_FILE" not in given:
        return Secret(variable, given[name]) if name in given else None
    if name in given:
        raise GanglineError(f"Set {variable} or {variable}_FILE, not both.")
    secret = Secret(variable, Path(given[f"{name}_FILE"]).expanduser())
    secret.reveal()  # A missing file is best reported at the start.
    return secret


def _tls(given: Mapping[str, str], *, has_files: bool) -> bool:
    tls = _SWITCH.get(given.get("TLS", str(has_files)).strip().lower())
    if tls is None:
        raise GanglineError(f"{_PREFIX}TLS must be true or false.")
    if has_files and not tls:
        raise GanglineError(f"{_PREFIX}TLS is false, yet certificate files are set. Unset one.")
    return tls


def _mechanism(given: Mapping[str, str], secrets: Mapping[str, Secret]) -> str | None:
    mechanism = given.get("SASL_MECHANISM", "").strip().upper()
    credentials = secrets.keys() - {"KEY_PASSWORD"}
    if not mechanism and not credentials:
        return None
    if mechanism not in MECHANISMS:
        raise GanglineError(f"Set {_PREFIX}SASL_MECHANISM to one of {', '.join(MECHANISMS)}.")
    needed = ("TOKEN",) if mechanism == "OAUTHBEARER" else ("USERNAME", "PASSWORD")
    if credentials != set(needed):
        names = " and ".join(f"{_PREFIX}{name}" for name in needed)
        raise GanglineError(f"{mechanism} needs {names} (or *_FILE), and no other credentials.")
    return mechanism


def _replication_factor(given: Mapping[str, str]) -> int | None:
    if "REPLICATION_FACTOR" not in given:
        return None
    text = given["REPLICATION_FACTOR"].strip()
    if not re.fullmatch(r"[1-9][0-9]?", text):
        raise GanglineError(f"{_PREFIX}REPLICATION_FACTOR must be a number from 1 to 99.")
    return int(text)
