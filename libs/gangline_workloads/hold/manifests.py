"""The hold's objects, as pure functions.

Gangline may start workloads as any service account of its namespace, or as one of `users`.
"""

import json
from collections.abc import Iterable, Sequence

from gangline_kube.cluster import Object, Resource
from gangline_schemas import keys
from gangline_schemas.kinds import POD, KindInfo
from gangline_schemas.matching import Requirement, Selector
from gangline_workloads.hold import (
    cel,
    declared,
    guards,
    mutation,
    scopes,
    warnings,
    workload_guard,
)
from gangline_workloads.hold.scopes import GUARDED_SCOPES, SCOPES, Scope, label_selector, rules

GROUP = "admissionregistration.k8s.io"
POLICY_VERSIONS = ("v1", "v1beta1")
LABELS = {"app.kubernetes.io/part-of": "gangline"}
USERS = "gangline.io/trusted-users"
POD_GUARD = "gangline-guard-pods"
WORKLOAD_GUARD = "gangline-guard-workloads"
WARNINGS = "gangline-warnings"
WEBHOOK_CONFIGURATION = "gangline-hold"
WEBHOOK_SERVICE = "gangline-webhook"
WEBHOOK_SECRET = "gangline-webhook-tls"


def _resource(kind: str, plural: str, version: str = "v1") -> Resource:
    return Resource(f"{GROUP}/{version}", kind, plural, namespaced=False)


SECRETS = Resource("v1", "Secret", "secrets")
GUARDS = _resource("ValidatingAdmissionPolicy", "validatingadmissionpolicies")
GUARD_BINDINGS = _resource("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
MUTATING_WEBHOOKS = _resource("MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = _resource("ValidatingWebhookConfiguration", "validatingwebhookconfigurations")


def policies(version: str) -> Resource:
    return _resource("MutatingAdmissionPolicy", "mutatingadmissionpolicies", version)


def policy_bindings(version: str) -> Resource:
    return _resource("MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", version)


def hold_name(scope: Scope) -> str:
    return f"gangline-hold-{scope.name}"


def guard_name(scope: Scope) -> str:
    return f"gangline-guard-{scope.name}"


def guard_manifests(users: Sequence[str] = ()) -> list[Object]:
    """Needed beside either `policy_manifests` or `webhook_manifests`."""
    others = {"not-by-gangline": f"!{cel.by_gangline(users)}"}
    unowned = {"has-no-exempt-owner": f"!{cel.has_exempt_owner(cel.OLD)}"}
    in_a_gang = (Requirement(key=keys.GANG, operator="Exists"),)
    pod_spec = _policy_spec((POD,), ("UPDATE",), in_a_gang, others)
    pod_guard = manifest(GUARDS, POD_GUARD, pod_spec | {"validations": guards.pod_validations()})
    pod_guard["metadata"]["annotations"] = _annotations(users)
    objects = [pod_guard, binding(GUARD_BINDINGS, POD_GUARD)]
    for scope in GUARDED_SCOPES:
        spec = _policy_spec(scope.kinds, ("UPDATE",), scope.labels, others | unowned)
        spec["validations"] = guards.workload_validations(scope)
        objects.append(manifest(GUARDS, guard_name(scope), spec))
        if scope.standard:
            objects.append(binding(GUARD_BINDINGS, guard_name(scope)))
    return objects + _workload_guard(others) + _warning_manifests(others)


def _workload_guard(others: dict[str, str]) -> list[Object]:
    spec: Object = _policy_spec((), (), (), others) | {"validations": workload_guard.validations()}
    spec["matchConstraints"]["resourceRules"] = workload_guard.RULES
    return [manifest(GUARDS, WORKLOAD_GUARD, spec), binding(GUARD_BINDINGS, WORKLOAD_GUARD)]


def _warning_manifests(others: dict[str, str]) -> list[Object]:
    validations = warnings.validations()
    # The API server converts the object again for each stage that it reaches, so most stop here.
    is_due = {"has-a-warning": " || ".join(f"!({each['expression']})" for each in validations)}
    everywhere = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
    spec = {
        "failurePolicy": "Ignore",
        "matchConstraints": everywhere | {"resourceRules": warnings.RULES},
        "matchConditions": _in_turn(others | warnings.CONDITIONS | is_due),
        "validations": validations,
    }
    warn = {"policyName": WARNINGS, "validationActions": ["Warn"]}
    return [manifest(GUARDS, WARNINGS, spec), manifest(GUARD_BINDINGS, WARNINGS, warn)]


def policy_manifests(version: str, users: Sequence[str] = ()) -> list[Object]:
    objects = []
    for scope in SCOPES:
        conditions = mutation.conditions(scope, users)
        spec = _policy_spec(scope.kinds, scope.operations, scope.labels, conditions)
        patch = {"expression": mutation.patch_expression(scope)}
        spec["mutations"] = [{"patchType": "JSONPatch", "jsonPatch": patch}]
        spec["failurePolicy"] = _failure_policy(scope)
        spec["reinvocationPolicy"] = "IfNeeded"
        objects.append(manifest(policies(version), hold_name(scope), spec))
        if scope.standard:
            objects.append(binding(policy_bindings(version), hold_name(scope)))
    return objects


def webhook_manifests(
    users: Sequence[str] = (), *, url: str = "", service: str = WEBHOOK_SERVICE
) -> list[Object]:
    """At `url`, or else at port 443 of a Service in Gangline's namespace."""
    address = {"name": service, "namespace": keys.SYSTEM_NAMESPACE, "port": 443}
    target = {"url": url} if url else {"service": address}
    configuration = manifest(MUTATING_WEBHOOKS, WEBHOOK_CONFIGURATION)
    configuration["metadata"]["annotations"] = _annotations(users)
    configuration["webhooks"] = [webhook(s, target, users) for s in SCOPES if s.standard]
    return [configuration]


def webhook(scope: Scope, target: Object, users: Sequence[str]) -> Object:
    """`target` is a client configuration, whose path is replaced by the scope's."""
    if "url" in target:
        origin = "/".join(target["url"].split("/")[:3])
        client = target | {"url": f"{origin}/{scope.name}"}
    else:
        client = target | {"service": target["service"] | {"path": f"/{scope.name}"}}
    # A condition, because `namespaceSelector` is left for `sync_hold` to own.
    not_system = {"not-system": f"!(request.namespace in {cel.literal(scopes.SYSTEM_NAMESPACES)})"}
    return {
        "name": f"{scope.name}.hold.gangline.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "failurePolicy": _failure_policy(scope),
        "matchConditions": named(not_system | mutation.conditions(scope, users)),
        "matchPolicy": "Equivalent",
        "objectSelector": label_selector(scope.labels),
        "reinvocationPolicy": "IfNeeded",
        "rules": rules(scope.kinds, scope.operations),
        "sideEffects": "None",
        "timeoutSeconds": 10 if scope.required else 3,
    }


def _failure_policy(scope: Scope) -> str:
    return "Fail" if scope.required else "Ignore"


def binding(resource: Resource, policy: str) -> Object:
    actions = {"validationActions": ["Deny"]} if resource == GUARD_BINDINGS else {}
    return manifest(resource, policy, {"policyName": policy, **actions})


def manifest(resource: Resource, name: str, spec: Object | None = None) -> Object:
    metadata = {"name": name, "labels": dict(LABELS)}
    return resource.type_meta | {"metadata": metadata} | ({"spec": spec} if spec else {})


def named(conditions: dict[str, str]) -> list[Object]:
    return [{"name": name, "expression": expression} for name, expression in conditions.items()]


def _in_turn(conditions: dict[str, str]) -> list[Object]:
    """As one, since the API server evaluates every condition even after one that is false."""
    return named({"applies": " && ".join(f"({each})" for each in conditions.values())})


def _annotations(users: Sequence[str]) -> dict[str, str]:
    return {USERS: json.dumps(sorted(users)), declared.ANNOTATION: "[]"}


def trusted_users(annotated: Object) -> list[str]:
    return list(json.loads(annotated["metadata"].get("annotations", {}).get(USERS, "[]")))


def _policy_spec(
    kinds: Iterable[KindInfo], operations: Sequence[str], labels: Selector, when: dict[str, str]
) -> Object:
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": label_selector(scopes.NOT_SYSTEM),
            "objectSelector": label_selector(labels),
            "resourceRules": rules(kinds, operations),
        },
        "matchConditions": _in_turn(when),
    }
