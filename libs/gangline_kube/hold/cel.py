"""The CEL phrases that the policies and the webhook's conditions share."""

import json
from collections.abc import Iterable

from gangline_kube.hold.kinds import EXEMPT_OWNERS, HELD_KINDS
from gangline_schemas import keys

NEW, OLD = "object", "oldObject"
CREATING = "request.operation == 'CREATE'"
_SERVICE_ACCOUNTS = f"system:serviceaccount:{keys.SYSTEM_NAMESPACE}:"


def literal(value: str | Iterable[str]) -> str:
    return json.dumps(value if isinstance(value, str) else list(value), ensure_ascii=False)


def by_gangline(users: Iterable[str]) -> str:
    name = "request.userInfo.username"
    return f"({name}.startsWith('{_SERVICE_ACCOUNTS}') || {name} in {literal(sorted(users))})"


def label(of: str, key: str) -> str:
    return f"{of}.metadata.?labels[?'{key}']"


def annotation(of: str, key: str) -> str:
    return f"{of}.metadata.?annotations[?'{key}']"


def queue(of: str) -> str:
    return f"{label(of, keys.QUEUE)}.orValue('')"


def has_gate(of: str, gate: str) -> str:
    return f"{of}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{gate}')"


def has_exempt_owner(of: str) -> str:
    return (
        f"{of}.metadata.?ownerReferences.orValue([]).exists(owner, "
        "owner.?controller.orValue(false) && "
        f"owner.apiVersion.split('/')[0] + '/' + owner.kind in {literal(EXEMPT_OWNERS)})"
    )


def by_kind(for_path: dict[tuple[str, ...], str]) -> str:
    """Choose among expressions by the suspend path of the request's kind."""
    *others, (_, last) = for_path.items()
    for path, expression in others:
        kinds = literal(held.kind for held in HELD_KINDS if held.suspend_path == path)
        last = f"request.kind.kind in {kinds} ? {expression} : {last}"
    return f"({last})"


SUSPEND_PATHS = tuple(dict.fromkeys(held.suspend_path for held in HELD_KINDS))


def is_held(of: str) -> str:
    return by_kind(
        {
            path: f"{of}.?spec.?{'.?'.join(path)}.orValue(false)"
            if path
            else has_gate(of, keys.ADMISSION_GATE)
            for path in SUSPEND_PATHS
        }
    )
