"""The client and `follow`, against a real API server."""

import asyncio
import json
import shutil
from contextlib import aclosing

import pytest

from gangline_install.definitions import CRDS
from gangline_kube import client, watching
from gangline_kube.client import NoCluster, connect
from gangline_kube.cluster import Conflict, Expired, NotFound, Refused, Resource, Unreachable
from gangline_kube.kubeconfig import load_access
from gangline_kube.proxies import proxy_for
from gangline_kube.resources import CONFIG_MAPS, JOBS
from gangline_kube.watching import Absent, Listed, follow
from gangline_stack.processes import free_port

real = pytest.mark.real


def config_map(name, label="", **data):
    metadata = {"name": name, "namespace": "default", "labels": {"test": label}}
    return {"metadata": metadata, "data": data}


def write_kubeconfig(path, name, cluster=None, user=None):
    document = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster or {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": name, "user": user or {"token": "secret"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
    }
    path.write_text(json.dumps(document))
    return str(path)


@pytest.fixture
async def cluster(plane):
    async with connect(str(plane.kubeconfig)) as cluster:
        yield cluster


async def test_the_first_file_of_a_list_chooses_the_context(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [write_kubeconfig(tmp_path / name, name) for name in ("one", "two")]
    monkeypatch.setenv("KUBECONFIG", ":".join([f"{tmp_path}/empty", f"{tmp_path}/none", *files]))
    async with connect() as first, connect(context="two") as second:
        assert (first.default_namespace, second.default_namespace) == ("one", "two")
    with pytest.raises(NoCluster, match="one of: one, two"):
        await connect(context="three").__aenter__()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing or empty"),
        ("apiVersion: v1\nkind: Config\nclusters: null\n", "no current context"),
        ("token: [secret", "not valid YAML"),
        ("just words", "Cannot use"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "has no server"),
    ],
)
async def test_an_unusable_kubeconfig_is_named(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(NoCluster, match=message) as raised:
        await connect(str(tmp_path / "config")).__aenter__()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_kubeconfig_saved_on_windows_or_with_null_fields_is_read(tmp_path, encoding):
    path = tmp_path / "config"
    write_kubeconfig(path, "one", user={"token": "secret", "exec": None})
    path.write_text(path.read_text(), encoding)
    async with connect(str(path)) as cluster:
        assert cluster.default_namespace == "one"


def test_a_proxy_is_chosen_as_kubectl_chooses_it(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".svc, 10.96.0.0/12,api.example:6443")
    for host in ("10.96.0.1", "kubernetes.default.svc", "api.example:6443", "127.0.0.2", "[::1]"):
        assert proxy_for(f"https://{host}", None) is None
    assert proxy_for("https://10.0.0.1", None) == "http://proxy.example:3128"
    assert proxy_for("https://10.96.0.1", "http://own.example") == "http://own.example"
    with pytest.raises(ValueError, match="SOCKS"):
        proxy_for("https://10.0.0.1", "socks5://own.example")


async def test_an_unreachable_server_is_named(tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    async with connect(write_kubeconfig(tmp_path / "config", "one", {"server": server})) as away:
        with pytest.raises(Unreachable, match=server):
            await away.get(JOBS, "default", "train")


@real
async def test_a_listing_comes_in_pages_of_one_version(cluster, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for number in range(5):
        await cluster.create(CONFIG_MAPS, config_map(f"page-{number}", "pages"))
    pages = [page async for page in cluster.list(CONFIG_MAPS, labels="test in (pages)")]
    assert [len(page.items) for page in pages] == [2, 2, 1]
    assert len({page.version for page in pages}) == 1
    assert pages[0].items[0]["kind"] == "ConfigMap"


@real
async def test_failures_have_the_interfaces_names(cluster):
    await cluster.create(CONFIG_MAPS, config_map("taken"))
    where = (CONFIG_MAPS, "default", "taken")
    for error, request in [
        (Conflict, cluster.create(CONFIG_MAPS, config_map("taken"))),
        (Conflict, cluster.patch(*where, {"metadata": {"resourceVersion": "1"}})),
        (Conflict, cluster.patch(*where, {"metadata": {"uid": "another"}})),
        (Conflict, cluster.delete(*where, uid="another")),
        (Refused, cluster.patch(*where, {"data": {"bad key": ""}})),
        (NotFound, cluster.get(CONFIG_MAPS, "default", "absent?watch=true")),
        (NotFound, cluster.delete(CONFIG_MAPS, "default", "")),
        (NotFound, cluster.get(Resource("example.com/v1", "None", "nones"), "default", "a")),
    ]:
        with pytest.raises(error):
            await request


@real
async def test_a_rejected_token_is_fetched_again_from_the_exec_plugin(plane, tmp_path):
    plane.run_kubectl("create", "serviceaccount", "robot")
    status = {"token": "expired"}
    api = {"apiVersion": "client.authentication.k8s.io/v1"}
    credential = tmp_path / "credential"
    credential.write_text(json.dumps(api | {"kind": "ExecCredential", "status": status}))
    view = json.loads(plane.run_kubectl("config", "view", "--flatten", "-ojson"))
    (tmp_path / "plugin").symlink_to(shutil.which("cat"))
    user = {"exec": api | {"command": "./plugin", "args": [str(credential)]}}
    path = write_kubeconfig(tmp_path / "config", "one", view["clusters"][0]["cluster"], user)
    async with connect(path) as robot:
        with pytest.raises(Unreachable, match="rejected our credentials"):
            await robot.who_am_i()
        token = plane.run_kubectl("create", "token", "robot").strip()
        credential.write_text(credential.read_text().replace("expired", token))
        plane.run_kubectl(f"--kubeconfig={path}", "config", "unset", "current-context")
        assert await robot.who_am_i() == "system:serviceaccount:default:robot"


@real
async def test_a_kubeconfig_that_impersonates_someone_acts_as_them(plane, tmp_path):
    view = json.loads(plane.run_kubectl("config", "view", "--flatten", "-ojson"))
    user = view["users"][0]["user"] | {"as": "alice", "as-groups": ["one", "two"]}
    path = write_kubeconfig(tmp_path / "config", "one", view["clusters"][0]["cluster"], user)
    async with connect(path) as alice:
        me = (await alice.create(client._SELF_REVIEWS, {}))["status"]["userInfo"]
    assert me["username"] == "alice" and {"one", "two"} <= set(me["groups"])


@real
@pytest.mark.parametrize("size", [1_800_000, 2_500_000, 4_000_000])
async def test_an_object_too_large_to_store_is_refused_and_is_no_outage(cluster, size):
    container = {"name": "main", "image": "busybox", "args": ["x" * size]}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    with pytest.raises(Refused):
        await cluster.create(JOBS, config_map("huge") | {"spec": {"template": template}})


@real
async def test_a_resource_is_followed_while_it_is_installed(cluster, monkeypatch):
    monkeypatch.setattr(watching, "ABSENT_RECHECK_S", 0.2)
    widgets = Resource("example.com/v1", "Widget", "widgets", namespaced=False)
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    async with aclosing(follow(cluster, widgets)) as stream:
        assert await anext(stream) == Absent()
        await cluster.create(CRDS, {"metadata": {"name": "widgets.example.com"}, "spec": spec})
        assert (await anext(stream)).items == []
        assert isinstance(await anext(stream), Listed)
        await cluster.delete(CRDS, "", "widgets.example.com")
        async with asyncio.timeout(60):
            while await anext(stream) != Absent():
                pass


@real
async def test_following_outlives_a_restart_of_the_api_server(plane, cluster):
    async def next_name(stream):
        async for seen in stream:
            for item in getattr(seen, "items", None) or [getattr(seen, "object", {})]:
                if "data" in item and item["metadata"]["name"] not in names:
                    return item["metadata"]["name"]
        return None

    names = []
    async with aclosing(follow(cluster, CONFIG_MAPS, labels="test=restart")) as stream:
        assert (await anext(stream)).items == []
        await cluster.create(CONFIG_MAPS, config_map("large", "restart", text="x" * 900_000))
        names.append(await next_name(stream))
        waiting = asyncio.create_task(next_name(stream))
        await asyncio.to_thread(plane.restart_api_server)
        await cluster.create(CONFIG_MAPS, config_map("later", "restart", text="x"))
        names.append(await waiting)
    assert names == ["large", "later"]
    with pytest.raises(Expired):
        await anext(cluster.watch(CONFIG_MAPS, 1))


async def test_what_an_exec_plugin_says_reaches_the_terminal(tmp_path, capfd):
    credential = json.dumps(
        {"status": {"token": "t", "expirationTimestamp": "2100-01-01T00:00:00Z"}}
    )
    script = f"echo 'enter the code X1' >&2; echo '{credential}'"
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", script],
    }
    access = await load_access(write_kubeconfig(tmp_path / "c", "one", user={"exec": plugin}), None)
    assert dict(access.headers)["Authorization"] == "Bearer t"
    assert "enter the code X1" in capfd.readouterr().err
