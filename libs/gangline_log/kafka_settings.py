"""How to reach a secured Kafka, from `GANGLINE_KAFKA_*` environment variables."""

import os
import re
import shlex
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gangline_log.kafka_secrets import Secret, TokenCommand, TokenProvider
from gangline_schemas.errors import GanglineError

_PREFIX = "GANGLINE_KAFKA_"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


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
    token: Secret | TokenCommand | None = None
    extensions: dict[str, str] = field(default_factory=dict)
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
        command = _token_command(given, secrets)
        return cls(
            tls=_tls(given, has_files=bool(files)),
            ca_file=files.get("CA_FILE"),
            cert_file=files.get("CERT_FILE"),
            key_file=files.get("KEY_FILE"),
            key_password=secrets.get("KEY_PASSWORD"),
            mechanism=_mechanism(given, {*secrets, *(["TOKEN"] if command else [])}),
            username=secrets.get("USERNAME"),
            password=secrets.get("PASSWORD"),
            token=command or secrets.get("TOKEN"),
            extensions=_extensions(given),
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
            sasl["sasl_oauth_token_provider"] = TokenProvider(self.token, self.extensions)
        if self.username and self.password:
            sasl["sasl_plain_username"] = self.username.reveal()
            sasl["sasl_plain_password"] = self.password.reveal()
        return options | sasl

    def redact(self, text: str) -> str:
        """For text that a broker or a library wrote."""
        for secret in (self.password, self.token, self.key_password):
            with suppress(GanglineError):
                if isinstance(secret, Secret) and (value := secret.reveal().strip()):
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


def _token_command(given: Mapping[str, str], secrets: Mapping[str, Secret]) -> TokenCommand | None:
    if not (text := given.get("TOKEN_COMMAND", "").strip()):
        return None
    if "TOKEN" in secrets:
        raise GanglineError(f"Set {_PREFIX}TOKEN_COMMAND or a token, not both.")
    try:
        return TokenCommand(tuple(shlex.split(text)))
    except ValueError as error:
        raise GanglineError(f"{_PREFIX}TOKEN_COMMAND cannot be split: {error}.") from None


def _extensions(given: Mapping[str, str]) -> dict[str, str]:
    pairs = [each.strip() for each in given.get("SASL_EXTENSIONS", "").split(",") if each.strip()]
    if not all(re.fullmatch(r"[A-Za-z]+=[!-~]+", each) for each in pairs):
        example = "logicalCluster=lkc-1,identityPoolId=pool-2"
        raise GanglineError(f"{_PREFIX}SASL_EXTENSIONS must be pairs, such as {example}.")
    return dict(each.split("=", 1) for each in pairs)


def _tls(given: Mapping[str, str], *, has_files: bool) -> bool:
    tls = _SWITCH.get(given.get("TLS", str(has_files)).strip().lower())
    if tls is None:
        raise GanglineError(f"{_PREFIX}TLS must be true or false.")
    if has_files and not tls:
        raise GanglineError(f"{_PREFIX}TLS is false, yet certificate files are set. Unset one.")
    return tls


def _mechanism(given: Mapping[str, str], secrets: set[str]) -> str | None:
    mechanism = given.get("SASL_MECHANISM", "").strip().upper()
    credentials = secrets - {"KEY_PASSWORD"}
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
