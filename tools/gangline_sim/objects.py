"""Working on Kubernetes objects without changing them: results share what stayed the same."""

import re
from collections.abc import Callable
from typing import Any, cast

import jsonpatch
import orjson
import yaml

from gangline_kube import resources
from gangline_kube.cluster import Object, Patch, Refused, Resource
from gangline_kube.objects import dig
from gangline_schemas import keys
from gangline_schemas.matching import selects
from gangline_schemas.selectors import parse_selector

_KNOWN = {r.kind: r for r in vars(resources).values() if isinstance(r, Resource)}


def resource_of(manifest: Object) -> Resource:
    kind = manifest["kind"]
    return _KNOWN.get(kind) or Resource(manifest["apiVersion"], kind, kind.lower() + "s")


def copied(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value))


def merged(target: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def patched(target: Object, patch: Patch) -> Object:
    if isinstance(patch, dict):
        return cast(Object, merged(target, copied(patch)))
    try:
        return cast(Object, jsonpatch.apply_patch(copied(target), copied(patch), in_place=True))
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        raise Refused(f"The patch does not apply: {error}") from error


def with_removals(before: Any, after: Any) -> Any:
    """`after` as a merge patch that also removes what only `before` had, as kubectl apply does."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    kept = {key: with_removals(before.get(key), value) for key, value in after.items()}
    return dict.fromkeys(before) | kept


def selector(namespace: str, labels: str, fields: str) -> Callable[[Object], bool]:
    requirements = parse_selector(labels)
    terms = re.findall(r"([\w.]+)(!=|==?)([^,]*)", fields)
    if namespace:
        terms.append(("metadata.namespace", "=", namespace))
    if not requirements and not terms:
        return lambda _: True
    tests = [(path.split("."), sign != "!=", value) for path, sign, value in terms]
    return lambda item: (
        selects(requirements, item["metadata"].get("labels") or {})
        and all(((dig(item, *path) or "") == value) == equal for path, equal, value in tests)
    )


def condition_holds(item: Object, kind: str) -> bool:
    conditions = item.get("status", {}).get("conditions") or ()
    return any(c["type"] == kind and c["status"] == "True" for c in conditions)


def address(resource: Resource, manifest: Object) -> tuple[str, str]:
    metadata = manifest["metadata"]
    namespace = (metadata.get("namespace") or "default") if resource.namespaced else ""
    return namespace, metadata.get("name", "")


def deliverable(manifest: Object) -> Object:
    """A Configuration reaches a cluster in its ConfigMap."""
    if manifest["kind"] != "Configuration":
        return manifest
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": keys.CONFIG_MAP, "namespace": keys.SYSTEM_NAMESPACE},
        "data": {keys.CONFIG_KEY: yaml.safe_dump(manifest)},
    }
