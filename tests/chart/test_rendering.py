"""What Helm makes of the chart, with no cluster."""

import pytest
import yaml

from gangline_install import chart
from gangline_schemas import keys
from gangline_schemas.api.configuration import parse_configuration
from gangline_workloads.hold import declared, manifests
from tests.support.chart import CHART, ROOT, helm, of_kind, render
from tests.support.cluster import needs_programs
from tests.support.kinds import DECLARING, SWEEP

REGENERATE = "Run `python -m gangline_install.chart`."
POLICIES = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
NO_CRDS = {"crds": {"install": False}}
BROKERS = {"brokers": ["a:9093", "b:9093"]}


def pod_of(objects, name):
    return of_kind(objects, "Deployment")[name]["spec"]["template"]["spec"]


def test_the_charts_generated_files_are_up_to_date():
    assert [p.name for p, text in chart.chart_data(ROOT) if p.read_text() != text] == [], REGENERATE


def test_the_chart_has_the_packages_version():
    metadata = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert f'\nversion = "{metadata["appVersion"]}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.real
def test_the_plain_manifests_are_up_to_date_and_the_chart_passes_lint():
    with needs_programs():
        fresh = chart.plain_manifests(ROOT) == (ROOT / chart.PLAIN_MANIFESTS).read_text()
    assert fresh, REGENERATE
    assert "0 chart(s) failed" in helm("lint", CHART)


@pytest.mark.real
@pytest.mark.parametrize(
    ("flags", "hold", "version"),
    [
        ((), {}, None),
        ((POLICIES,), {}, "v1beta1"),
        ((POLICIES,), {"form": "webhook"}, None),
        ((), {"form": "policy"}, "v1"),
    ],
)
def test_the_holds_form_follows_the_value_and_then_the_cluster(flags, hold, version):
    objects = render(*flags, hold=hold, **NO_CRDS)
    policies = of_kind(objects, "MutatingAdmissionPolicy").values()
    assert {each["apiVersion"].rpartition("/")[2] for each in policies} == {version} - {None}
    assert bool(of_kind(objects, "MutatingWebhookConfiguration")) == (version is None)
    assert ("secrets" in str(of_kind(objects, "Role"))) == (version is None)


@pytest.mark.real
def test_with_cert_manager_gangline_may_read_no_secret_and_serves_the_mounted_one():
    objects = render(hold={"certManager": {"enabled": True}}, **NO_CRDS)
    certificate, pod = (
        of_kind(objects, "Certificate")["gangline-webhook"],
        pod_of(objects, "gangline"),
    )
    assert certificate["spec"]["issuerRef"]["name"] in of_kind(objects, "Issuer")
    assert pod["volumes"][-1]["secret"] == {"secretName": certificate["spec"]["secretName"]}
    [container] = pod["containers"]
    folder = container["volumeMounts"][-1]["mountPath"]
    assert f"--webhook-certificates={folder}" in container["args"]
    hook = of_kind(objects, "MutatingWebhookConfiguration")["gangline-hold"]["metadata"]
    assert hook["annotations"]["cert-manager.io/inject-ca-from"].endswith("/gangline-webhook")
    assert "secrets" not in str(of_kind(objects, "Role"))


@pytest.mark.real
def test_brokers_give_four_services_with_standbys_and_each_may_have_its_own_login():
    sasl = {"mechanism": "SCRAM-SHA-512", "secret": "shared"}
    own = {"evictor": {"kafka": {"sasl": {"secret": "evictors"}}}}
    objects = render(kafka=BROKERS | {"sasl": sasl}, services=own, **NO_CRDS)
    names = {f"gangline-{each}" for each in ("watcher", "admission", "evictor", "tables")}
    deployments = of_kind(objects, "Deployment")
    assert set(deployments) == set(of_kind(objects, "PodDisruptionBudget")) == names
    assert {each["spec"]["replicas"] for each in deployments.values()} == {2}
    assert not of_kind(objects, "PersistentVolumeClaim")
    for name in names:
        [source] = pod_of(objects, name)["volumes"][-1]["projected"]["sources"]
        assert source["secret"]["name"] == ("evictors" if "evictor" in name else "shared")


@pytest.mark.real
def test_the_optional_parts_are_off_until_asked_for():
    optional = {"ConfigMap", "ServiceMonitor", "PrometheusRule"}
    plain = render(**NO_CRDS)
    assert not optional & {each["kind"] for each in plain}
    assert len(pod_of(plain, "gangline")["containers"]) == 1

    objects = render(
        ui={"enabled": True},
        config={"waitForPodsReady": {"timeout": "7m"}},
        monitoring={"serviceMonitor": True, "prometheusRule": True, "labels": {"team": "ml"}},
        **NO_CRDS,
    )
    assert pod_of(objects, "gangline")["containers"][1]["args"] == ["ui", "--listen=127.0.0.1:8472"]
    assert of_kind(objects, "ServiceMonitor")["gangline"]["metadata"]["labels"]["team"] == "ml"
    alerts = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())
    assert of_kind(objects, "PrometheusRule")["gangline"]["spec"] == alerts
    document = of_kind(objects, "ConfigMap")[keys.CONFIG_MAP]["data"][keys.CONFIG_KEY]
    assert "420000" in parse_configuration(document).model_dump_json()


@pytest.mark.real
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafka": {"broker": ["a:9092"]}}, "broker"),
        ({"kafka": {"brokers": ["kafka://a:9092"]}}, "/kafka/brokers/0"),
        ({"kafka": BROKERS | {"sasl": {"mechanism": "PLAIN"}}}, "kafka.sasl.secret"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(chart.HelmFailed, match=named):
        render(**values)


@pytest.mark.real
def test_the_webhook_can_listen_where_a_private_control_plane_reaches():
    [container] = pod_of(render(hold={"webhookPort": 10250}, **NO_CRDS), "gangline")["containers"]
    assert "--webhook-listen=0.0.0.0:10250" in container["args"]
    assert {"name": "webhook", "containerPort": 10250} in container["ports"]


@pytest.mark.real
def test_values_that_are_reused_from_the_first_release_give_the_same_objects():
    """Null takes a default away, as `helm upgrade --reuse-values` does."""
    assert render(hold={"webhookPort": None}, visibility=None, **NO_CRDS) == render(**NO_CRDS)


@pytest.mark.real
@pytest.mark.parametrize("form", ["policy", "webhook"])
def test_declared_kinds_get_the_hold_that_install_gives_them_and_their_roles(form):
    config = yaml.safe_load(DECLARING)
    second = {"apiVersion": "a.io/v2", "kind": "Study", "plural": "studies"}
    config["gangline"]["kinds"].append(second | {"podSets": [{"template": "spec.template"}]})
    kinds = parse_configuration(yaml.safe_dump(config)).kinds
    objects = render(hold={"form": form}, config=config, **NO_CRDS)
    mutating = (
        manifests.policy_manifests("v1") if form == "policy" else manifests.webhook_manifests()
    )
    for ours in declared.extended(manifests.guard_manifests() + mutating, kinds):
        charts = of_kind(objects, ours["kind"])[ours["metadata"]["name"]]
        assert declared.declared_in(charts) == declared.declared_in(ours)
        assert charts | {"metadata": None} == ours | {"metadata": None}
    guard = of_kind(objects, manifests.GUARDS.kind)[manifests.POD_GUARD]
    assert declared.mismatched(guard, kinds) == []
    assert declared.mismatched(guard, [SWEEP.evolve(suspend="spec.off")]) == ["Study", "Sweep"]
    for role, verb in (("watcher", "watch"), ("admission", "patch"), ("submitter", "create")):
        rules = of_kind(objects, "ClusterRole")[f"gangline-{role}"]["rules"]
        assert any(r["resources"] == ["studies"] and verb in r["verbs"] for r in rules)
