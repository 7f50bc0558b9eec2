import pytest

from gangline_check import check_documents
from gangline_check.anyscale import convert
from gangline_check.context import CheckContext
from gangline_check.workloads import gang_spec
from gangline_cli.commands.pool import import_pool
from gangline_schemas.api.policies import to_policy
from gangline_schemas.documents import read_documents
from gangline_schemas.errors import GanglineError
from tests.check.manifests import job

POOL = """\
kind: ANYSCALE_MANAGED
machine_types:
- machine_type: RES_8xH100
  launch_templates: [{instance_type: p5.48xlarge}]
  partitions:
  - name: serving
    size: 6
    rules:
    - {selector: "workload-type=service", priority: 50, quota: 3}
  - name: spare
    size: 2
"""
COMPUTE = """\
head_node: {instance_type: m5.large}
worker_nodes:
- {name: owned, instance_type: RES_8xH100, cloud_deployment: {machine_pool: lab}}
- {name: Spot-H100, instance_type: p5.48xlarge, market_type: SPOT}
flags:
  min_resources: {CPU: 64, GPU: 8, tokens: 1}
  workload_starting_timeout: 24h
  workload_recovering_timeout: 2m
  workload_recovery_timeout: 5m
  instance_ranking_strategy:
  - ranker_type: custom_group_order
    ranker_config: {group_order: [owned, Spot-H100]}
    enable_replacement: true
    replacement_threshold: 30m
"""


def converted(text):
    return convert(read_documents(text.encode(), "in.yaml"))


def test_a_pool_file_prints_as_manifests_that_pass_check(tmp_path, capsys):
    (tmp_path / "Lab Pool.yaml").write_text(f"{POOL}---\n{COMPUTE}")
    import_pool(tmp_path / "Lab Pool.yaml")
    printed = capsys.readouterr().out
    documents = read_documents(printed.encode(), "out.yaml")
    flavor, pool = (to_policy(each.body) for each in documents)
    serving, spare = pool.machine_types[0].partitions
    assert check_documents(documents) == []
    assert (pool.name, pool.machine_types[0].flavor, flavor.name) == (
        "lab-pool",
        *["res-8xh100"] * 2,
    )
    assert (serving.size, serving.rules[0].priority, serving.rules[0].quota) == (6, 50, 3)
    assert spare.rules == ()
    assert "# - machine_types[0].launch_templates" in printed


def test_a_compute_config_becomes_annotations_that_a_job_can_carry():
    result = converted(COMPUTE)
    spec = gang_spec(job(annotations=result.annotations), CheckContext((), None))
    assert spec.inadmissible is None
    assert spec.options.model_dump(exclude_defaults=True) == {
        "minResources": {"cpu": 64_000, "nvidia.com/gpu": 8},
        "flavorOrder": ("res-8xh100", "spot-h100"),
        "replaceAfterMs": 1_800_000,
        "startingTimeoutMs": 86_400_000,
        "recoveryTimeoutMs": 120_000,
        "requeueTimeoutMs": 300_000,
    }
    left_out = {line.partition(":")[0] for line in result.no_counterpart}
    assert {"head_node", "worker_nodes[1].market_type", "min_resources.tokens"} <= left_out


def test_a_compute_config_lists_its_pool_and_the_flavors_that_nothing_creates(tmp_path, capsys):
    assert converted(COMPUTE).flavors_to_create == ["res-8xh100", "spot-h100"]
    assert converted(COMPUTE.partition("flags:")[0]).flavors_to_create == ["res-8xh100"]
    (tmp_path / "lab.yaml").write_text(f"{COMPUTE}---\n{POOL}")
    import_pool(tmp_path / "lab.yaml")
    printed = capsys.readouterr().out
    assert "ClusterQueue:\n# - spot-h100\n# No counterpart" in printed
    [note] = [line for line in printed.splitlines() if "machine_pool" in line]
    assert "must list the flavor res-8xh100 of pool lab" in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POOL.replace("=service", " in (service"), r"in.yaml:9: machine_types.*position 26"),
        (POOL.replace("spare", "serving"), "in.yaml:10: .*duplicate partition"),
        (COMPUTE.replace("24h", "a day"), "in.yaml:7: flags.workload_starting_timeout"),
        ("kind: Job", "in.yaml:1: not an Anyscale"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(text, message):
    with pytest.raises(GanglineError, match=message):
        converted(text)
