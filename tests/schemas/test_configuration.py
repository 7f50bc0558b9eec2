import re
from pathlib import Path

import pytest

from gangline_schemas.api import frameworks
from gangline_schemas.api.configuration import DEFAULT_DOCUMENT, parse_configuration
from gangline_schemas.errors import GanglineError
from gangline_schemas.kinds import REGISTRY
from gangline_schemas.matching import selects
from gangline_schemas.policy import Settings, Transformation


def settings(text="", version="v1beta2"):
    header = f"apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n"
    return parse_configuration(header + text, "c.yaml")


def test_the_default_document_says_what_applies_without_one():
    assert parse_configuration(DEFAULT_DOCUMENT, "defaults") == Settings()


@pytest.mark.parametrize(
    ("version", "section", "expected"),
    [
        ("v1beta2", "", (True, 30, 30, False)),
        ("v1beta2", "timeout: 2m", (True, 2, 2, False)),
        ("v1beta2", "recoveryTimeout: 0s, blockAdmission: true", (True, 30, 0, True)),
        ("v1beta2", "enable: false, blockAdmission: true", (False, 30, 30, False)),
        ("v1beta1", "timeout: 2m", (False, 2, 2, False)),
        ("v1beta1", "enable: true", (True, 5, 5, True)),
    ],
)
def test_omitted_fields_mean_what_they_mean_to_kueue(version, section, expected):
    got = settings(f"waitForPodsReady: {{{section}}}", version).readiness
    minutes = got.timeout_ms / 60_000, got.recovery_timeout_ms / 60_000
    assert (got.enabled, *minutes, got.block_admission) == expected


def test_fair_sharing_is_switched_on_as_each_version_does_it():
    listed = "fairSharing: {preemptionStrategies: [LessThanInitialShare]}"
    assert settings(listed).fair_strategies == ("LessThanInitialShare",)
    assert settings(listed, "v1beta1").fair_strategies == ()
    assert len(settings("fairSharing: {enable: true}", "v1beta1").fair_strategies) == 2


def test_settings_of_kueues_own_process_are_listed_as_ignored():
    got = settings(
        "metrics: {bindAddress: ':8443'}\n"
        "integrations: {frameworks: [batch/job], labelKeysToCopy: [team]}\n"
        "featureGates: {DisableWaitForPodsReady: true, LocalQueueMetrics: true}\n"
    )
    assert got.ignored == ("metrics", "featureGates.LocalQueueMetrics")
    assert got.copied_labels == ("team",)
    assert (got.frameworks, got.readiness.enabled) == (("batch/job",), False)


def test_transformations_keep_their_factors_exactly():
    entry = "{input: a.io/x, strategy: Replace, multiplyBy: a.io/n, outputs: {p: 5Gi, q: 0.1}}"
    outputs = {"p": "5368709120", "q": "0.1"}
    assert settings(f"resources: {{transformations: [{entry}]}}").transformations == (
        Transformation(input="a.io/x", replace=True, multiply_by="a.io/n", outputs=outputs),
    )


def test_the_named_namespace_is_unmanaged_along_with_the_system_ones():
    selector = settings("namespace: platform").managed_namespaces
    names = ("platform", "kube-system", "gangline-system", "team")
    assert [n for n in names if selects(selector, {"kubernetes.io/metadata.name": n})] == ["team"]


def test_the_example_in_the_docs_sets_each_of_our_own_settings():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    got = parse_configuration(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert (got.readiness.unscheduled_timeout_ms, got.readiness.max_timeout_ms) == (
        120_000,
        3_600_000,
    )
    assert (got.default_capacity, got.packing.weights) == ("fixed", {"nvidia.com/gpu": 20})
    assert (got.drain_on_cordon, got.drain_taints) == (True, ("example.com/spot-notice",))
    assert (got.cloud, got.history_ms) == ("on-prem", 90 * 86_400_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("waitForPodReady: {}", "c.yaml:3: waitForPodReady: .*did you mean waitForPodsReady"),
        ("waitForPodsReady:\n  timeout: 300", "c.yaml:4: waitForPodsReady.timeout: .*such as 90s"),
        ("waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}", "backoffLimitCount"),
        ("gangline: {packing: {strategy: tight}}", "gangline.packing.strategy: .*MostAllocated"),
        ("gangline: {history: 0s}", "gangline.history"),
        ("fairSharing: {}", "preemptionStrategies: required"),
        ("---\na: b", "found 2 documents"),
    ],
)
def test_a_wrong_field_is_refused_with_its_path_and_the_fix(text, message):
    with pytest.raises(GanglineError, match=message):
        settings(text)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        *((typo, "did you mean batch/job?") for typo in ("batch/jobs", "Job", "batch/v1/job")),
        ("kubeflow.org/TFJob", "did you mean kubeflow.org/tfjob?"),
        ("jobset", "did you mean jobset.x-k8s.io/jobset?"),
        ("", "write one of batch/job, "),
    ],
)
def test_a_framework_that_kueue_does_not_know_is_refused(name, fix):
    with pytest.raises(GanglineError, match=rf"integrations.frameworks\[1\]: .*{re.escape(fix)}"):
        settings(f"integrations: {{frameworks: [pod, '{name}']}}")


def test_kueues_other_frameworks_are_accepted_and_set_apart():
    listed = "frameworks: [batch/job, kubeflow.org/tfjob], externalFrameworks: [Foo.v1.a.io]"
    got = settings(f"integrations: {{{listed}}}")
    assert got.unsupported_frameworks == ("Foo.v1.a.io",)


def test_the_supported_frameworks_are_those_that_are_held():
    assert set(frameworks.SUPPORTED) == {name for kind in REGISTRY for name in kind.frameworks}
