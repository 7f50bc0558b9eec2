"""The manifests of a what-if, as the records that the watcher would have sent for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.api.configuration import parse_configuration, to_settings
from gangline_schemas.api.policies import POLICY_KINDS, to_policy
from gangline_schemas.api.validation import nearest
from gangline_schemas.documents import Document, InvalidDocument
from gangline_schemas.inputs import NodeSeen, PolicySeen, ResourceSliceSeen
from gangline_schemas.policy import Settings
from gangline_sim.objects import address, merged, resource_of
from gangline_sim.scenario import Action, scenario_of
from gangline_watcher.devices import project_slice
from gangline_watcher.nodes import project_node

# A kind and a name. Each stands for the whole history, and None stands for a deletion.
Key = tuple[str, str]
Changeable = PolicySeen | NodeSeen | ResourceSliceSeen
Changes = dict[Key, Changeable | None]

_SETTINGS: Key = (Settings().kind, Settings().name)
_HARDWARE: dict[str, Callable[[Object], Changeable]] = {
    "Node": project_node,
    "ResourceSlice": project_slice,
}
_CHANGEABLE = (
    "queues, flavors, pools, budgets, priority classes, the Configuration, Nodes and ResourceSlices"
)


def key_of(seen: Changeable) -> Key:
    return seen.source, seen.uid if isinstance(seen, PolicySeen) else seen.name


def read_changes(documents: Sequence[Document], known: set[Key]) -> tuple[Changes, list[str]]:
    """Also gives the documents that were left out. `known` is what there is to delete."""
    scenario = scenario_of(documents)
    changes: Changes = {}
    for action in scenario.actions:
        key = _key(action)
        if action.at_ms or action.verb == "patch":
            problem = "a change holds for the whole history; write the whole object, with no time"
            raise _refusal(action, problem)
        if action.verb == "delete" and key not in known:
            meant = nearest(key[1], [name for kind, name in known if kind == key[0]])
            fix = f"did you mean {meant}?" if meant else "check its name"
            raise _refusal(action, f"the log has no {key[0]} {key[1]} to delete; {fix}")
        changes[key] = None if action.verb == "delete" else _seen(action, key)
    return changes, scenario.skipped


def _key(action: Action) -> Key:
    manifest = action.manifest
    kind = manifest["kind"]
    if kind == "Configuration" or keys.CONFIG_KEY in manifest.get("data", {}):
        return _SETTINGS
    if kind not in _HARDWARE and kind not in POLICY_KINDS:
        raise _refusal(action, f"a {kind} cannot be changed here; keep to {_CHANGEABLE}")
    return kind, "/".join(filter(None, address(resource_of(manifest), manifest)))


def _seen(action: Action, key: Key) -> Changeable:
    manifest, (kind, name) = action.manifest, key
    if kind in _HARDWARE:
        identity = {"uid": f"changed-{name}", "resourceVersion": "0"}
        return _HARDWARE[kind](merged(manifest, {"metadata": identity}))
    if manifest["kind"] == "ConfigMap":
        settings = parse_configuration(manifest["data"][keys.CONFIG_KEY])
    elif key == _SETTINGS:
        settings = to_settings(replace(action.document, body=manifest))
    else:
        policy = to_policy(manifest).model_copy(update={"name": name})
        return PolicySeen(source=kind, uid=name, version=0, policy=policy)
    return PolicySeen(source=kind, uid=name, version=0, policy=settings)


def _refusal(action: Action, problem: str) -> InvalidDocument:
    return InvalidDocument(action.document.source, action.document.line_of(), problem)
