"""CodeFlare's AppWrapper: the pod sets of all the objects that it wraps are one gang.

The wrapped objects may not be edited, so the injection is each component's `podSetInfos`, which
its controller matches with the component's pod sets by position.
"""

from collections.abc import Iterator, Mapping

from gangline_kube.cluster import Object
from gangline_kube.objects import MAX_LABEL, dig, time_ms, true_conditions
from gangline_schemas.kinds import KindInfo
from gangline_workloads.kinds.injection import Added, Injection
from gangline_workloads.kinds.paths import BadWorkload, template_at
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Outcome, Progress, Suspendable
from gangline_workloads.pod_specs import MAIN

# The kinds whose pod sets its controller finds by itself, besides Kubernetes' own services.
_INFERRED = ("Job", "JobSet", "PyTorchJob", "RayCluster", "RayJob")
_INFOS = "podSetInfos"
_MAX_PREFIX = MAX_LABEL - len("-999")


class AppWrapper(Suspendable):
    """The adapter of an AppWrapper."""

    controller = "workload.codeflare.dev/appwrapper-controller"

    def __init__(self, info: KindInfo, others: Mapping[str, Suspendable]) -> None:
        super().__init__(info)
        self._wrapped = {(others[k].resource.api_version, k): others[k] for k in _INFERRED}

    def parts(self, obj: Object) -> list[Part]:
        return [part for _, part in self._located(obj)]

    def progress(self, live: Object) -> Progress:
        conditions = true_conditions(live)
        return Progress(
            needed={part.name: part.pods for part in self.parts(live)},
            ready="PodsReady" in conditions,
            halted=dig(live, "status", "phase") == "Suspended",
        )

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        """One that has failed may keep its pods for a time, to be looked into."""
        phase, conditions = dig(live, "status", "phase"), dig(live, "status", "conditions") or ()
        kept = phase == "Failed" and "ResourcesDeployed" in true_conditions(live)
        if kept or phase not in ("Succeeded", "Failed"):
            return None, None
        times = (each.get("lastTransitionTime") for each in conditions)
        return phase, time_ms(max(filter(None, times), default=None))

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        for component, part in self._located(draft):
            patch, _ = injection.as_patch(part.template, part.name)
            component.setdefault(_INFOS, []).append(patch["metadata"] | patch["spec"])
        return {}

    def restored(self, live: Object, *, counts: bool = True) -> Object:
        draft = super().restored(live, counts=counts)
        components = dig(live, "spec", "components") or ()
        kept = [{k: v for k, v in each.items() if k != _INFOS} for each in components]
        return draft | {"spec": draft["spec"] | {"components": kept}}

    def _located(self, wrapper: Object) -> Iterator[tuple[Object, Part]]:
        found = (
            (component, part)
            for index, component in enumerate(wrapper["spec"]["components"])
            for part in self._parts_of(component, f"spec.components[{index}]")
        )
        prefix = wrapper["metadata"]["name"][:_MAX_PREFIX]
        for index, (component, part) in enumerate(found):
            yield component, part._replace(name=f"{prefix}-{index}")

    def _parts_of(self, component: Object, at: str) -> Iterator[Part]:
        inferred = self._inferred(component["template"])
        if not (declared := component.get("podSets")):
            if not inferred and _has_containers(component["template"]):
                raise BadWorkload(f"{at} has pods of a kind that is not known; list its podSets.")
            yield from inferred
        for each in declared or ():
            template = template_at(component, each["path"], f"{at}.")
            # Nothing is known of the order in which another kind makes its pods.
            unknown = Part(MAIN, each.get("replicas", 1), template, late=True)
            yield next((part for part in inferred if part.template is template), unknown)

    def _inferred(self, obj: Object) -> list[Part]:
        spec = obj.get("spec") or {}
        match kind := (obj.get("apiVersion", ""), obj.get("kind", "")):
            case "v1", "Pod":
                return [Part(MAIN, 1, obj)]
            case "apps/v1", "Deployment" | "StatefulSet":
                in_turn = (
                    obj["kind"] == "StatefulSet" and spec.get("podManagementPolicy") != "Parallel"
                )
                volumes = "a persistent volume" if spec.get("volumeClaimTemplates") else None
                count = spec.get("replicas", 1)
                return [Part(MAIN, count, spec["template"], late=in_turn, unmodelled=volumes)]
        parts = self._wrapped[kind].parts(obj) if kind in self._wrapped else []
        # Its controller counts no pod set for a RayJob's submitter.
        return [part for part in parts if (obj["kind"], part.name) != ("RayJob", "submitter")]


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or _has_containers(list(value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))
