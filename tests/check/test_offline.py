import copy
import random
from pathlib import Path

import pytest
import yaml

from gangline_check import ClusterObjects, check_documents
from gangline_check.resource_names import meant_by
from gangline_check.shapes import mappings_in
from gangline_schemas import keys
from gangline_schemas.documents import Document, read_documents, read_file
from gangline_schemas.policy import Settings
from gangline_workloads.kinds.pod_members import GROUP_NAME
from tests.check.manifests import HAMI_JOB, job, pod
from tests.check.refused_pods import quota
from tests.support.policy_objects import HAMI_QUEUES, cluster_queue, group, kueue, pool
from tests.support.scenario_manifests import configuration, manifest

GPU = "nvidia.com/gpu"
TYPO = "nvidia.com/gpus"
PARTITION = {"name": "all", "size": 4, "rules": [{"selector": "workload-type", "priority": 1}]}


def findings(*objects, cluster=None):
    """Each with the text of the line that it points at."""
    text = yaml.safe_dump_all(objects, sort_keys=False)
    found = check_documents(read_documents(text.encode(), "f.yaml"), cluster)
    return [(each, text.splitlines()[each.line - 1].strip()) for each in found]


def test_correct_manifests_pass():
    probe = pod({"limits": {GPU: 1}}, nodeSelector={GPU: "true", f"{GPU}.product": "A100"})
    both = job({"limits": {GPU: "2", "example.com/gpu": 1}, "requests": {GPU: 2, "cpu": 0.5}})
    flavor = kueue("ResourceFlavor", {"nodeLabels": {f"{GPU}.present": "true"}}, "gpu8")
    assert findings(*HAMI_QUEUES, HAMI_JOB, probe, both, flavor, pool(PARTITION)) == []


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((typo, GPU) for typo in ("nvidia.com/gpus", "nvidia/gpu", "nvidia.com/GPU", "gpu")),
        *((typo, GPU) for typo in ("nvida.com/gpu", "nvidia.com/gup", f"requests.{GPU}")),
        ("nvidia.io/gpu", GPU),
        ("amd.com/gpus", "amd.com/gpu"),
        ("nvidia.com/mig-1g-5gb", "nvidia.com/mig-1g.5gb"),
        ("memroy", "memory"),
        ("cpus", "cpu"),
        *((real, None) for real in ("example.com/gpu", "nvidia.com/a100", "nvidia.com/gpu-a100")),
        *((real, None) for real in ("nvidia.com/mig-3g.40gb", "hugepages-2Mi", "gpu.memory")),
    ],
)
def test_a_misspelt_name_is_told_from_an_unfamiliar_one(name, meant):
    assert meant_by(name) == meant


def test_r23_both_misspelt_quotas_are_flagged_with_the_real_names():
    queue = cluster_queue(group(resources=("nvidia.com/gpucore", "nvidia.com/gpumemory")))
    assert {(each.severity, line.split()[-1], each.fix) for each, line in findings(queue)} == {
        ("error", "nvidia.com/gpucore", "did you mean nvidia.com/gpucores?"),
        ("error", "nvidia.com/gpumemory", "did you mean nvidia.com/gpumem?"),
    }


def labelled(kind, version, spec):
    return job() | {"apiVersion": version, "kind": kind, "spec": spec}


TEMPLATE = {"spec": pod()["spec"]}
QUEUED_TEMPLATE = TEMPLATE | {"metadata": job()["metadata"]}
BAD_RULE = {"name": "a", "size": 1, "rules": [{"selector": "workload-type in (job"}]}


@pytest.mark.parametrize(
    ("obj", "line", "says"),
    [
        (job({"limits": {"nvidia.com/gpus": 1}}), "nvidia.com/gpus: 1", f"did you mean {GPU}?"),
        (job() | {"spec": job()["spec"] | {"parallelism": "2"}}, "parallelism:", "without quotes"),
        (job({"requests": {TYPO: 1}}), TYPO, f"did you mean {GPU}?"),
        (job({"requests": {TYPO: 1}, "limits": {TYPO: 1}}), TYPO, f"did you mean {GPU}?"),
        (job({"requests": {GPU: 1}, "limits": {TYPO: 1}}), TYPO, f"did you mean {GPU}?"),
        (cluster_queue(group(resources=(TYPO,))), f"- {TYPO}", f"did you mean {GPU}?"),
        (cluster_queue(group() | {"coveredResources": [TYPO]}), f"- {TYPO}", f"mean {GPU}?"),
        (job({"requests": {GPU: 1}}), f"{GPU}: 1", "put it in limits"),
        (job({"requests": {GPU: 1}, "limits": {GPU: 2}}), f"{GPU}: 1", "must equal the limit"),
        (pod({"limits": {GPU: "500m"}}), f"{GPU}: 500m", "fractional"),
        (job({GPU: 1}), f"{GPU}: 1", "resources.limits"),
        (job({"limit": {"cpu": 1}}), "limit:", "did you mean limits?"),
        (pod(nodeSelector={GPU: 1}), f"{GPU}: 1", "resources.limits"),
        (job({"limits": {"memory": "4GB"}}), "memory: 4GB", "did you mean 4Gi?"),
        (job({"limits": {"cpu": 1}, "requests": {"cpu": 2}}), "cpu: 2", "above the limit"),
        (job(annotations={keys.READY_TIMEOUT: "soon"}), f"{keys.READY_TIMEOUT}: soon", "duration"),
        (job(annotations={keys.MAX_RETRIES: 3}), f"{keys.MAX_RETRIES}: 3", "quotes"),
        (job(annotations={"gangline.io/max-retry": "3"}), "gangline.io/max-retry: '3'", "retries?"),
        (job(annotations={keys.BACKFILL: "true"}), f"{keys.BACKFILL}: 'true'", "ClusterQueue"),
        (job(None, None, {keys.QUEUE: "a"}), f"{keys.QUEUE}: a", "move it to labels"),
        (kueue("Cohort", "parentName: a", "a"), "parentName: a", "cycle, a -> a"),
        (configuration(integrations={"frameworks": ["kubeflow.org/mxjob"]}), "- kubef", "retired"),
        (configuration(integrations={"frameworks": ["example.org/myjob"]}), "- exam", "remove it"),
        (labelled("CronJob", "batch/v1", {"jobTemplate": job(queue=None)}), keys.QUEUE, "jobTemp"),
        (labelled("MXJob", "kubeflow.org/v1", TEMPLATE), f"{keys.QUEUE}: team", "not supported"),
        (pod() | {"metadata": {"labels": {GROUP_NAME: "g"}}}, "metadata:", "needs its size"),
        (cluster_queue(group(borrowingLimit=1)), "borrowingLimit: 1", "set cohortName"),
        (cluster_queue(queingStrategy="StrictFIFO"), "queingStrategy", "queueingStrategy?"),
        (kueue("ClusterQueues"), "kind: ClusterQueues", "did you mean ClusterQueue"),
        ({"apiVersion": "v1", "kind": "CONFIGMAP"}, "kind: CONFIGMAP", "did you mean ConfigMap"),
        ({"apiVersion": "apps/v1", "kind": "Deployment."}, "kind: Deployment.", "plain letters"),
        (kueue("ClusterQueue", version="v1"), "apiVersion", "v1beta2"),
        (pool(BAD_RULE), "- selector: workload-type in (job", "position 22"),
    ],
)
def test_a_mistake_is_one_error_on_its_own_line(obj, line, says):
    [(found, at)] = findings(obj)
    assert (found.severity, at[: len(line)]) == ("error", line)
    assert says in str(found)
    assert found.fix


@pytest.mark.parametrize(
    ("obj", "line"),
    [
        (cluster_queue(admissionChecks=["provisioning"]), "- provisioning"),
        (cluster_queue(concurrentAdmissionPolicy={"migration": {}}), "concurrentAdmissionPolicy:"),
        (kueue("MultiKueueConfig", "clusters: [x]"), "kind: MultiKueueConfig"),
        (job(resourceClaims=[{"name": "gpu", "resourceClaimName": "ours"}]), "resourceClaims:"),
        (pool(PARTITION), "flavor: gpu8"),
        (configuration(integrations={"externalFrameworks": ["A.v1.b.io"]}), "externalFrameworks"),
    ],
)
def test_what_is_not_honoured_or_not_certain_is_one_warning(obj, line):
    [(found, at)] = findings(obj)
    assert (found.severity, at[: len(line)]) == ("warning", line)


def test_kinds_that_are_admitted_through_their_pods_or_jobs_pass():
    deployment = labelled("Deployment", "apps/v1", {"template": TEMPLATE})
    cron_job = job(queue=None) | {"kind": "CronJob", "spec": {"jobTemplate": job()}}
    assert findings(deployment, cron_job, labelled("Pod", "v1", TEMPLATE["spec"])) == []


def test_a_templates_label_queues_a_job_that_has_none_and_otherwise_each_pod():
    bare = job(queue=None) | {"spec": {"template": QUEUED_TEMPLATE}}
    cron_job = job(queue=None) | {"kind": "CronJob", "spec": {"jobTemplate": bare}}
    assert findings(bare, cron_job) == []
    [(found, _)] = findings(bare, quota({"pods": 0}))
    assert "would refuse its pods" in found.message

    other = bare | {"metadata": {"name": "a", "labels": {"app": "a"}}}
    [(found, _)] = findings(other)
    assert (found.severity, "each pod on its own" in found.message) == ("warning", True)
    [(found, _)] = findings(other, configuration(integrations={"frameworks": ["batch/job"]}))
    assert (found.severity, "does not queue the Job" in found.message) == ("error", True)


def test_cohorts_whose_parents_form_a_cycle_are_errors_also_with_the_clusters():
    a, b, c = (kueue("Cohort", f"parentName: {up}", name) for name, up in ("ab", "ba", "ca"))
    queue, cluster = cluster_queue(cohortName="c"), ClusterObjects(by_kind={"Cohort": [a, b, c]})

    def cycles(*objects, cluster=None):
        found = findings(*objects, cluster=cluster)
        return [(each.object, each.message.split(", ")[1]) for each, _ in found]

    assert cycles(a, c, queue) == []
    assert cycles(a, b, c, queue) == [("Cohort a", "a -> b -> a"), ("Cohort b", "b -> a -> b")]
    assert [cycle for _, cycle in cycles(queue, cluster=cluster)] == ["a -> b -> a"]
    assert cycles(kueue("Cohort", name="b"), queue, cluster=cluster) == []


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        ({"workload-type=workspace": 100, "workload-type": 10}, True),
        ({"workload-type=service,project!=a": 100, "": 10}, True),
        ({"workload-type=workspace,cloud=aws": 100, "project=a": 10}, True),
        ({"workload-type=workspace,project=a": 100, "workload-type": 10}, False),
        ({"project=a": 200, "workload-type=workspace": 100, "": 10}, False),
        ({"workload-type in (job,service)": 100}, False),
        ({"project=a": 10, "": 100}, False),
    ],
)
def test_a_rule_that_lets_any_submitter_outrank_everyone_is_a_warning(rules, warned):
    listed = [{"selector": selector, "priority": n} for selector, n in rules.items()]
    found = findings(kueue("ResourceFlavor", name="gpu8"), pool(PARTITION | {"rules": listed}))
    assert ["any submitter can outrank" in each.message for each, _ in found] == [True] * warned


def test_the_example_pool_has_no_finding():
    assert check_documents(read_file(Path(__file__).parents[2] / "examples/pool.yaml")) == []


def test_pools_may_not_share_a_flavor_or_name_an_unknown_one():
    pools = [pool(name=name, flavor=f) for name, f in (("a", "gpu8"), ("b", "gpu8"), ("c", "gpu9"))]
    found = findings(kueue("ResourceFlavor", name="gpu8"), *pools)
    assert [(each.severity, each.message) for each, _ in found] == [
        ("error", "flavor gpu8 is also in pool b"),
        ("error", "flavor gpu8 is also in pool a"),
        ("error", "there is no ResourceFlavor gpu9"),
    ]


def about_rule(selector, *others, cluster=None):
    partition = PARTITION | {"rules": [{"selector": selector, "priority": 1}]}
    objects = kueue("ResourceFlavor", name="gpu8"), pool(partition), *others
    return [(each.severity, each.fix) for each, _ in findings(*objects, cluster=cluster)]


@pytest.mark.parametrize(
    ("selector", "fix"),
    [
        ("workload-type=jobs", "did you mean job?"),
        ("workload-type notin (job,service,workspace)", "correct the rule or remove it"),
        ("project=a,project=b", "correct them"),
        ("!cloud", "correct them"),
        *((sound, None) for sound in ("", "workload-type in (job,jobs)", "project!=a")),
        *((unknown, None) for unknown in ("project=a", "cloud=aws", "project>5")),
    ],
)
def test_a_rule_that_can_match_no_gang_anywhere_is_a_warning(selector, fix):
    assert about_rule(selector) == ([("warning", fix)] if fix else [])


def test_a_rules_cloud_and_project_are_judged_only_where_all_of_them_are_known():
    aws = configuration(gangline={"cloud": "aws-east"})
    assert about_rule("cloud=aws-east", aws) == []
    assert about_rule("cloud=aws-eats", aws) == [("warning", "did you mean aws-east?")]

    lab = manifest("Namespace", "lab", metadata={"labels": {keys.PROJECT: "vision"}})
    cluster = ClusterObjects(by_kind={"Namespace": [lab]})
    assert about_rule("project=speech", lab) == []
    assert about_rule("project=vision", cluster=cluster) == []
    assert about_rule("project=speech", manifest("Namespace", "speech"), cluster=cluster) == []
    assert about_rule("project=visoin", cluster=cluster) == [("warning", "did you mean vision?")]
    assert about_rule("project=lab", cluster=cluster) != []


@pytest.mark.parametrize("key", [keys.READY_TIMEOUT, keys.RECOVERY_TIMEOUT])
def test_a_timeout_above_the_configurations_cap_is_a_warning(key):
    capped, slow = configuration(gangline={"maxTimeout": "1h"}), job(annotations={key: "3h"})
    [(found, at)] = findings(capped, slow)
    assert (found.severity, at) == ("warning", f"{key}: 3h")
    assert found.message.endswith("gets 1h")
    assert findings(capped, job(annotations={key: "1h"})) == []
    assert findings(slow) == []
    [(found, _)] = findings(slow, cluster=ClusterObjects(settings=Settings()))
    assert found.message.endswith("gets 2h")


def test_a_configuration_is_checked_inside_its_config_map():
    text = f"""\
apiVersion: v1
kind: ConfigMap
data:
  {keys.CONFIG_KEY}: |
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    webhook: {{port: 9443}}
    waitForPodsReady: {{timeout: 5}}
"""
    found = check_documents(read_documents(text.encode(), "f.yaml"))
    assert [(each.line, each.severity) for each in found] == [(7, "warning"), (8, "error")]


def test_a_manifest_cannot_put_control_codes_on_the_terminal():
    [(found, _)] = findings(job({"limits": {"\x1b[2Jx": 1}}))
    assert "\x1b" not in str(found)


def test_a_manifest_of_any_shape_gives_findings_and_no_crash():
    rng, flagged = random.Random(1), 0
    samples = [*HAMI_QUEUES, HAMI_JOB, pod({"limits": {GPU: 1}}), pool(PARTITION)]
    cluster = ClusterObjects(by_kind={"Node": [], "LocalQueue": [], "ResourceFlavor": []})
    for _ in range(1000):
        obj = copy.deepcopy(rng.choice(samples))
        mapping = rng.choice([each for _, each in mappings_in(obj) if each])
        mapping[rng.choice([*mapping])] = rng.choice((None, 1, "", "x", [], [1], {}, {"a": [{}]}))
        flagged += bool(check_documents([Document("f", obj)], rng.choice((None, cluster))))
    assert flagged > 500
