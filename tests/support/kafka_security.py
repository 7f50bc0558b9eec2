"""A local broker's secured listeners, with credentials made for that broker alone."""

import secrets
from pathlib import Path

import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from gangline_stack.processes import LOOPBACK, free_port

_MODULES = "org.apache.kafka.common.security"


class Security:
    """One listener takes SASL over TLS and one takes client certificates; ACLs apply to both."""

    username = "gangline"  # May do anything, like the plain listener's clients.
    limited_username = "limited"  # May do only what ACLs allow.

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.password = secrets.token_hex(16)
        self.sasl_address = f"{LOOPBACK}:{free_port()}"
        self.certificate_address = f"{LOOPBACK}:{free_port()}"
        self.ca_file = folder / "ca.crt"
        self.client_file = folder / "client.pem"  # The key and the certificate.
        self._server_file = folder / "server.pem"

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        client = authority.issue_cert("client.invalid", common_name=self.username)
        client.private_key_and_cert_chain_pem.write_to_path(self.client_file)
        self._server_file.write_bytes(_for_java(authority.issue_cert(LOOPBACK)))

    def listeners(self) -> list[str]:
        return [f"SASL_SSL://{self.sasl_address}", f"SSL://{self.certificate_address}"]

    def format_options(self) -> list[str]:
        return [
            f"--add-scram=SCRAM-SHA-512=[name={name},password={self.password}]"
            for name in (self.username, self.limited_username)
        ]

    def properties(self) -> dict[str, object]:
        sasl = "listener.name.sasl_ssl"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._server_file,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]+).*$/$1/,DEFAULT",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN,OAUTHBEARER",
            f"{sasl}.scram-sha-512.sasl.jaas.config": (
                f"{_MODULES}.scram.ScramLoginModule required;"
            ),
            f"{sasl}.plain.sasl.jaas.config": (
                f"{_MODULES}.plain.PlainLoginModule required "
                f'user_{self.username}="{self.password}";'
            ),
            # Kafka's built-in validator, which takes unsigned tokens.
            f"{sasl}.oauthbearer.sasl.jaas.config": (
                f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{self.username}",
        }


def _for_java(issued: trustme.LeafCert) -> bytes:
    """Java reads only PKCS #8 keys."""
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return pem + issued.cert_chain_pems[0].bytes()
