"""A kubeconfig as editors and shells save it."""

import json
import subprocess
import sys

import pytest

from gangline_kube import kubeconfig
from gangline_kube.kubeconfig import NoCluster, context_namespace, load_access
from gangline_stack.credentials import Authority

NAME = "café \N{ROCKET}"
DOCUMENT = {
    "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
    "users": [{"name": "u", "user": {"token": "secret"}}],
    "contexts": [{"name": NAME, "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
}


@pytest.mark.parametrize(
    ("encoding", "escaped"), [("utf-8", True), ("utf-8-sig", False), ("utf-16", False)]
)
async def test_it_reads_the_same_however_it_was_saved(tmp_path, encoding, escaped):
    path = tmp_path / "config"
    path.write_text(json.dumps(DOCUMENT, indent=2, ensure_ascii=escaped), encoding, newline="\r\n")
    access = await load_access(str(path), NAME)
    assert access.namespace == context_namespace(str(path), NAME) == "team"


async def test_a_stray_tab_is_named_without_the_token(tmp_path):
    (tmp_path / "config").write_text("users:\n\t- token: secret")
    with pytest.raises(NoCluster, match=r"config:2: .*replace the tab") as raised:
        await load_access(str(tmp_path / "config"), None)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "secret", "tokenFile": "token"}, "Bearer secret"),
        ({"tokenFile": "token"}, "Bearer from-file"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.e30.c"}}}, "Bearer a.e30.c"),
        ({}, None),
    ],
)
async def test_each_kind_of_user_gets_its_header(tmp_path, user, header):
    (tmp_path / "token").write_text("from-file\n")
    document = DOCUMENT | {"users": [{"name": "u", "user": user}]}
    (tmp_path / "config").write_text(json.dumps(document))
    access = await load_access(str(tmp_path / "config"), NAME)
    assert dict(access.headers).get("Authorization") == header


async def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    authority = Authority(tmp_path / "pki").certificate.read_text()
    for name, text in {"token": "mounted", "namespace": "ours", "ca.crt": authority}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(kubeconfig, "_POD_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    access = await load_access(None, None)
    assert (access.server, access.namespace) == ("https://[::1]:1", "ours")
    assert access.headers == (("Authorization", "Bearer mounted"),)
    assert len(access.tls.get_ca_certs()) == 1


def test_credentials_load_without_the_kubernetes_library(tmp_path):
    """It would be a quarter of a service's memory."""
    (tmp_path / "config").write_text(json.dumps(DOCUMENT | {"current-context": NAME}))
    script = (
        "import asyncio, sys; from gangline_kube.kubeconfig import load_access;"
        "asyncio.run(load_access(sys.argv[1], None)); print('kubernetes_asyncio' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "config"])
    assert printed.strip() == b"False"
