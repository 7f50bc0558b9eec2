"""The webhook's self-signed certificate, kept in a Secret so that replicas share it."""

from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gangline_kube.client import ApiCluster
from gangline_kube.lookup import find
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_workloads.hold.manifests import SECRETS, WEBHOOK_SECRET, manifest

FILES = ("tls.crt", "tls.key", "ca.crt")
_LIFETIME = timedelta(days=365)
_RENEW_BEFORE = timedelta(days=120)


class Certificate(NamedTuple):
    """The webhook's certificate and key, and the authorities that the API server trusts."""

    chain: bytes
    key: bytes
    # What the API server should trust. It includes the certificate that this one replaced,
    # which other replicas serve until they next look.
    bundle: bytes


async def shared_certificate(cluster: ApiCluster, host: str, now_ms: int) -> Certificate:
    """The Secret's, renewed if need be. Raises Conflict if another replica just did that."""
    now = datetime.fromtimestamp(now_ms / 1000, UTC)
    secret = await find(cluster, SECRETS, WEBHOOK_SECRET, SYSTEM_NAMESPACE)
    data = (secret or {}).get("data") or {}
    current = Certificate(*(b64decode(data.get(name, "")) for name in FILES))
    previous = _parse(current)
    if previous and previous.not_valid_after_utc - now > _RENEW_BEFORE and _names(previous, host):
        return current
    chain, key = self_signed(host, now)
    renewed = Certificate(chain, key, chain + (current.chain if previous else b""))
    data = {name: b64encode(pem).decode() for name, pem in zip(FILES, renewed, strict=True)}
    if secret:
        await cluster.replace(SECRETS, secret | {"data": data})
    else:
        body = manifest(SECRETS, WEBHOOK_SECRET) | {"data": data}
        body["metadata"]["namespace"] = SYSTEM_NAMESPACE
        await cluster.create(SECRETS, body)
    return renewed


def _parse(certificate: Certificate) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(certificate.chain) if all(certificate) else None
    except ValueError:
        return None


def _names(certificate: x509.Certificate, host: str) -> bool:
    return any(
        isinstance(extension.value, x509.SubjectAlternativeName) and _name(host) in extension.value
        for extension in certificate.extensions
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def self_signed(host: str, now: datetime) -> tuple[bytes, bytes]:
    """A certificate and its key, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gangline-webhook")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([_name(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    form = serialization.PrivateFormat.PKCS8
    return certificate.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())
