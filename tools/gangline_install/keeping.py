"""What keeps an object from the tool that removes Kueue."""

from gangline_install.changes import Changes
from gangline_kube.cluster import Resource
from gangline_workloads.hold import cel, manifests

HELM_POLICY = "helm.sh/resource-policy"
KEEP = {
    HELM_POLICY: "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


async def refuse_deletion(
    changes: Changes, name: str, resource: Resource, condition: str, message: str
) -> None:
    """`kubectl delete -f` of Kueue's manifests heeds no annotation."""
    rule = {
        "apiGroups": [resource.api_version.partition("/")[0]],
        "apiVersions": ["*"],
        "operations": ["DELETE"],
        "resources": [resource.plural],
    }
    refusal = cel.validation(f"!({condition})", message)
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}
    await changes.apply(manifests.GUARDS, manifests.manifest(manifests.GUARDS, name, spec))
    await changes.apply(manifests.GUARD_BINDINGS, manifests.binding(manifests.GUARD_BINDINGS, name))
