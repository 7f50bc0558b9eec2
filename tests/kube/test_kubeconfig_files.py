"""A kubeconfig as editors and shells save it."""

import json

import pytest

from gangline_kube.kubeconfig import NoCluster, context_namespace, load_access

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
