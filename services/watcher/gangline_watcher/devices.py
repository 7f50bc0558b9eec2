"""ResourceSlices, allocated ResourceClaims and DeviceTaintRules."""

import re
from collections.abc import Callable, Mapping, Sequence

from gangline_kube.cluster import Object, Resource
from gangline_kube.objects import controller_of, dig, version_of
from gangline_kube.resources import RESOURCE_CLAIMS, RESOURCE_SLICES
from gangline_schemas.api import devices as api
from gangline_schemas.devices import (
    AllocatedDevice,
    Attribute,
    Device,
    DeviceCapacity,
    DeviceKind,
    Version,
)
from gangline_schemas.inputs import (
    DevicesSeen,
    DeviceTaintRuleSeen,
    ResourceClaimSeen,
    ResourceSliceSeen,
)
from gangline_schemas.matching import NodeTerm, Requirement, Taint
from gangline_watcher.feed import Feed, OneToOne

_KEEPS_AWAY = ("NoSchedule", "NoExecute")
# Such attributes stay out of a kind, so that equal kinds on many nodes are one object.
_IDENTIFYING = re.compile(r"uuid|serial|address|id$", re.IGNORECASE)


def project_slice(obj: Object) -> ResourceSliceSeen:
    # The API server writes `devices: null` for a slice that has none.
    spec = api.SliceSpec.model_validate({k: v for k, v in obj["spec"].items() if v is not None})
    alike: dict[bytes, tuple[DeviceKind, dict[str, dict[str, Attribute]]]] = {}
    for device in spec.devices:
        kind = _kind(device)
        alike.setdefault(kind.encode(), (kind, {}))[1][device.name] = _attributes(device)
    kinds: list[DeviceKind] = []
    devices: dict[str, Device] = {}
    for kind, members in alike.values():
        common = _in_common([*members.values()])
        for name, attributes in members.items():
            own = {key: value for key, value in attributes.items() if key not in common}
            devices[name] = Device(name, len(kinds), own or None)
        kinds.append(kind.evolve(attributes=common))
    return ResourceSliceSeen(
        source=RESOURCE_SLICES.kind,
        uid=obj["metadata"].get("uid") or obj["metadata"]["name"],
        version=version_of(obj),
        name=obj["metadata"]["name"],
        driver=spec.driver,
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slices=spec.pool.resource_slice_count,
        node=spec.node_name,
        nodes=_terms(spec.node_selector),
        counters={each.name: _values(each.counters) for each in spec.shared_counters} or None,
        kinds=tuple(kinds),
        devices=tuple(devices[device.name] for device in spec.devices),
    )


def project_claim(obj: Object) -> ResourceClaimSeen | None:
    if (allocation := dig(obj, "status", "allocation")) is None:
        return None
    owner = controller_of(obj)
    return ResourceClaimSeen(
        source=RESOURCE_CLAIMS.kind,
        uid=obj["metadata"]["uid"],
        version=version_of(obj),
        namespace=obj["metadata"]["namespace"],
        name=obj["metadata"]["name"],
        pod=owner["uid"] if owner and owner["kind"] == "Pod" else None,
        devices=tuple(
            AllocatedDevice(each["driver"], each["pool"], each["device"], _consumed(each))
            for each in dig(allocation, "devices", "results") or ()
            if not each.get("adminAccess")
        ),
    )


def taint_rule_source(resource: Resource) -> str:
    return f"{resource.kind}.{resource.api_version.partition('/')[2]}"


def taint_rule_relay(feed: Feed) -> OneToOne:
    def key(obj: Object) -> str:
        return f"{feed.source}/{obj['metadata']['name']}"

    def project(obj: Object) -> DeviceTaintRuleSeen | None:
        names, taint = obj["spec"].get("deviceSelector"), obj["spec"]["taint"]
        # Kubernetes 1.35 dropped the other ways to select, and we do not follow them.
        if names is None or names.keys() - {"driver", "pool", "device"}:
            return None
        if taint["effect"] not in _KEEPS_AWAY:
            return None
        return DeviceTaintRuleSeen(
            source=feed.source, uid=key(obj), version=version_of(obj), taint=taint, **names
        )

    return OneToOne(feed, project, key=key)


def _consumed(result: Object) -> dict[str, str] | None:
    return (result.get("consumedCapacity") or {}) if result.get("shareID") else None


def _kind(device: api.Device) -> DeviceKind:
    nodes = _terms(device.node_selector)
    if device.node_name:
        name = Requirement(key="metadata.name", operator="In", values=(device.node_name,))
        nodes = (NodeTerm(fields=(name,)),)
    taints = (t for t in device.taints if t.effect in _KEEPS_AWAY)
    return DeviceKind(
        capacity={name: _capacity(each) for name, each in device.capacity.items()},
        consumes={c.counter_set: _values(c.counters) for c in device.consumes_counters} or None,
        taints=tuple(Taint(key=t.key, value=t.value, effect=t.effect) for t in taints) or None,
        shareable=device.allow_multiple_allocations or None,
        nodes=nodes,
    )


def _attributes(device: api.Device) -> dict[str, Attribute]:
    return {
        name: Version(version=str(value)) if kind == "version" else value
        for name, typed in device.attributes.items()
        for kind, value in typed.items()
        if not isinstance(value, list)
    }


def _in_common(devices: Sequence[Mapping[str, Attribute]]) -> dict[str, Attribute]:
    return {
        name: value
        for name, value in devices[0].items()
        if not _IDENTIFYING.search(name) and all(each.get(name) == value for each in devices)
    }


def _capacity(capacity: api.Capacity) -> DeviceCapacity:
    policy = capacity.request_policy
    bounds = policy.valid_range
    named = {"default": policy.default, "min": bounds.min, "max": bounds.max, "step": bounds.step}
    return DeviceCapacity(
        value=str(capacity.value),
        valid_values=tuple(map(str, policy.valid_values)) or None,
        **{name: str(amount) for name, amount in named.items() if amount is not None},
    )


def _values(counters: Mapping[str, api.Amount]) -> dict[str, str]:
    return {name: str(amount.value) for name, amount in counters.items()}


def _terms(selector: api.NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    if selector is None:
        return None
    return tuple(
        NodeTerm(labels=tuple(term.match_expressions), fields=tuple(term.match_fields))
        for term in selector.node_selector_terms
    )


PROJECTIONS: dict[Resource, Callable[[Object], DevicesSeen | None]] = {
    RESOURCE_SLICES: project_slice,
    RESOURCE_CLAIMS: project_claim,
}
