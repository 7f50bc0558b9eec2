"""The local cluster's certificate authority, and kubeconfigs that trust it."""

from base64 import b64encode
from pathlib import Path

import trustme
import yaml

ADMINS = "system:masters"


class Authority:
    """Kept in its folder, so that kubeconfigs outlive a restart of the cluster."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self.certificate = folder / "ca.crt"
        self.key = folder / "ca.key"
        if not self.certificate.exists():
            fresh = trustme.CA(organization_name="Gangline")
            _write_secret(self.key, fresh.private_key_pem.bytes())
            fresh.cert_pem.write_to_path(self.certificate)
        self._ca = trustme.CA.from_pem(self.certificate.read_bytes(), self.key.read_bytes())

    def serving_certificate(self, *names: str) -> Path:
        """One file with the key and the certificate."""
        pem = self._ca.issue_cert(*names).private_key_and_cert_chain_pem
        return _write_secret(self._folder / "serving.pem", pem.bytes())

    def client_certificate(self, name: str) -> Path:
        """One file with the key and the certificate."""
        pem = self._ca.issue_cert("client.invalid", common_name=name).private_key_and_cert_chain_pem
        return _write_secret(self._folder / f"{name}.pem", pem.bytes())

    def user(self, name: str, group: str) -> dict[str, str]:
        """The `user` entry of a kubeconfig."""
        # Kubernetes reads only the subject, but a certificate needs some host name.
        issued = self._ca.issue_cert("client.invalid", common_name=name, organization_name=group)
        return {
            "client-certificate-data": _encoded(issued.cert_chain_pems[0]),
            "client-key-data": _encoded(issued.private_key_pem),
        }

    def write_kubeconfig(self, path: Path, server: str, user: dict[str, str]) -> Path:
        name = "gangline-stack"
        cluster = {"server": server, "certificate-authority-data": _encoded(self._ca.cert_pem)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        return _write_secret(path, yaml.safe_dump(document).encode())


def _encoded(pem: trustme.Blob) -> str:
    return b64encode(pem.bytes()).decode()


def _write_secret(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path
