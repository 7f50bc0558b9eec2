import json
import subprocess
import sys

import pytest
import typer
import yaml
from typer.testing import CliRunner

from gangline_cli.commands.check import check
from gangline_schemas.api.crds import crds
from gangline_schemas.errors import GanglineError
from tests.check.manifests import HAMI_JOB, job
from tests.support.cluster import Kubectl
from tests.support.policy_objects import HAMI_QUEUES, cluster_queue, kueue

app = typer.Typer()
app.command()(check)
PRODUCT = "nvidia.com/gpu.product"


@pytest.fixture(autouse=True)
def empty_kubeconfig(tmp_path, monkeypatch):
    (tmp_path / "kubeconfig").touch()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def run(*args, objects=()):
    text = yaml.safe_dump_all(objects)
    return CliRunner().invoke(app, [*map(str, args)], input=text, catch_exceptions=False)


def test_warnings_alone_exit_0_and_an_empty_kubeconfig_is_no_cluster():
    result = run("-", objects=[cluster_queue(admissionChecks=["x"]), HAMI_JOB])
    assert result.exit_code == 0
    assert "0 errors and 1 warning in 2 objects; the cluster was not checked" in result.output


def test_input_with_no_objects_does_not_pass():
    with pytest.raises(GanglineError, match="holds no objects"):
        run("-")


def test_every_file_of_a_folder_is_checked_even_when_one_cannot_be_read(tmp_path):
    (tmp_path / "a.YAML").write_text("kind: Job\n\tspec: 1")
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/b.json").write_text(json.dumps(job({"limits": {"gpu": 1}})))
    result = run(tmp_path, tmp_path / "gone.yaml", "-o", "json")
    found = [(each["file"], each["line"]) for each in json.loads(result.output)["findings"]]
    expected = [("a.YAML", 2), ("deep/b.json", 1), ("gone.yaml", 1)]
    assert (result.exit_code, found) == (1, [(str(tmp_path / name), n) for name, n in expected])


@pytest.mark.real
def test_a_cluster_adds_what_it_lacks_and_what_it_has(make_control_plane):
    plane = make_control_plane(controllers=(), scheduler=False, kubelet=False)
    kubectl = Kubectl(plane)

    def report(*objects):
        result = run("-", "-o", "json", "--kubeconfig", plane.kubeconfig, objects=objects)
        return [
            f"{each['message']}; {each['fix']}" for each in json.loads(result.output)["findings"]
        ]

    assert report(job()) == ["there is no LocalQueue team in namespace default; create it"]

    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n1", "labels": {PRODUCT: "A100-SXM4"}},
        "status": {"allocatable": {"cpu": "8", "nvidia.com/gpualloc": "10", "amd.com/gpu": "0"}},
    }
    kubectl.create([*crds(), node])
    kubectl.run("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
    kubectl.apply(HAMI_QUEUES)
    assert report(HAMI_JOB, job(nodeSelector={PRODUCT: "A100-SXM4"})) == []
    assert report(job(queue="new"), kueue("LocalQueue", "clusterQueue: hami", "new")) == []

    term = {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": ["H100", "H200"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    for obj, lacks, has in [
        (job(queue="teem"), "no LocalQueue teem", "exists: team"),
        (job({"limits": {"amd.com/gpu": 1}}), "no node has amd.com/gpu", "nvidia.com/gpualloc"),
        (job({"limits": {"nvidia.com/gpus": 1}}), "not a known resource", "nvidia.com/gpu?"),
        (job(nodeSelector={PRODUCT: "A100-PCIE"}), "A100-PCIE", "exists: A100-SXM4"),
        (job(affinity={"nodeAffinity": required}), "H100 or H200", "exists: A100-SXM4"),
        (job(runtimeClassName="nvidia"), "no RuntimeClass nvidia", "create it"),
        (cluster_queue(), "no ResourceFlavor standard", "exists: shared-cards"),
    ]:
        [text] = report(obj)
        assert lacks in text
        assert text.endswith(has)


def test_text_that_the_terminal_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "gangline_cli", "check", "--offline", "-"]
    text = yaml.safe_dump(job(annotations={"gangline.io/zoë": "1"})).encode()
    done = subprocess.run(command, input=text, capture_output=True, check=False)
    assert (done.stderr, b"zo\\xeb" in done.stdout) == (b"", True)
