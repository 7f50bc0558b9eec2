"""Stand-ins for what an installation of Kueue has in the API server. Its Service is absent."""

from gangline_schemas import keys

KUEUES_DOCUMENT = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
multiKueue: {origin: here}
integrations: {frameworks: [batch/job, pod, statefulset], externalFrameworks: [A.v1.io]}
"""
DEAD_SERVICE = {"name": "kueue-webhook-service", "namespace": "kueue-system"}


def thing(api_version, kind, name, metadata=None, **rest):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name} | (metadata or {}),
    } | rest


def kueues_crd(kind="ClusterQueue", scope="Cluster"):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": DEAD_SERVICE}}
    spec = {
        "group": "kueue.x-k8s.io",
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "conversion": {"strategy": "Webhook", "webhook": hook},
        "versions": [
            {"name": name, "served": True, "storage": name == "v1beta2", "schema": schema}
            for name in ("v1beta1", "v1beta2")
        ],
    }
    release = {"meta.helm.sh/release-name": "kueue", "meta.helm.sh/release-namespace": "default"}
    helm = {"annotations": release}
    name = f"{plural}.kueue.x-k8s.io"
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, helm, spec=spec)


def kueues_roles():
    """The batch user's, one that it is aggregated from, and the controller's own."""
    batch_user = {"rbac.kueue.x-k8s.io/batch-user": "true"}
    rules = [{"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]}]

    def role(name, labels, **rest):
        metadata = {"labels": {"control-plane": "controller-manager"} | labels}
        return thing("rbac.authorization.k8s.io/v1", "ClusterRole", name, metadata, **rest)

    gathering = {"clusterRoleSelectors": [{"matchLabels": batch_user}]}
    return [
        role("kueue-batch-user-role", {}, aggregationRule=gathering),
        role("kueue-job-editor-role", batch_user, rules=rules),
        role("kueue-manager-role", {}, rules=rules),
    ]


def kueues_installation():
    labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
    there = {"namespace": "kueue-system", "labels": labels}
    pod = {
        "containers": [{"name": "manager", "image": "kueue"}],
        "volumes": [{"name": "config", "configMap": {"name": "renamed-config"}}],
    }
    deployment = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    hooks = [
        {
            "name": f"m{kind}.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": DEAD_SERVICE},
            "rules": [
                {
                    "apiGroups": ["*"],
                    "apiVersions": ["*"],
                    "operations": ["CREATE", "UPDATE"],
                    "resources": [f"{kind}s"],
                }
            ],
        }
        for kind in ("clusterqueue", "resourceflavor", "job")
    ]
    visibility = {
        "group": "visibility.kueue.x-k8s.io",
        "version": "v1beta2",
        "service": DEAD_SERVICE,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    registration = "admissionregistration.k8s.io/v1"
    return [
        thing("v1", "Namespace", "kueue-system"),
        thing("v1", "ConfigMap", "renamed-config", there, data={keys.CONFIG_KEY: KUEUES_DOCUMENT}),
        thing("apps/v1", "Deployment", "kueue-controller-manager", there, spec=deployment),
        thing(registration, "MutatingWebhookConfiguration", "kueue-hooks", webhooks=hooks),
        thing(registration, "MutatingWebhookConfiguration", "another-products"),
        thing(
            "apiregistration.k8s.io/v1",
            "APIService",
            "v1beta2.visibility.kueue.x-k8s.io",
            spec=visibility,
        ),
    ]
