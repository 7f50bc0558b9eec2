"""The one adapter of every kind that is data: Kubeflow's jobs, and those of the configuration."""

from collections.abc import Iterator
from typing import Any

from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.objects import patch_unchanged, time_ms, true_conditions
from gangline_schemas.declarations import PodSetPaths
from gangline_schemas.gangs import GangSpec
from gangline_schemas.inputs import GangSeen
from gangline_schemas.kinds import KindInfo
from gangline_schemas.selectors import is_label_value
from gangline_workloads.kinds.paths import BadWorkload, passes, template_at, value_at
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Outcome, Progress, Suspendable
from gangline_workloads.pod_specs import MAIN


class Declared(Suspendable):
    """The adapter of a kind that a `Declaration` describes."""

    def __init__(self, info: KindInfo) -> None:
        super().__init__(info)
        assert info.declaration
        self._declared, self.controller = info.declaration, info.declaration.controller or ""

    def parts(self, obj: Object) -> list[Part]:
        return [part for _, part in self._located(obj)]

    def progress(self, live: Object) -> Progress:
        ready, suspended = self._declared.ready, self._declared.suspended
        needed, whole, active = {}, True, 0
        # An operator may keep its counts over a suspension, and then make every pod again.
        stopped = self.is_suspended(live) or (suspended and passes(live, suspended))
        for paths, part in self._located(live):
            done, running = (
                int(value_at(live, path, part.name) or 0) if path else 0
                for path in (None if stopped else paths.succeeded, paths.running)
            )
            needed[part.name], active = max(0, part.pods - done), active + running
            # A condition alone is not enough: a PyTorchJob is Running as soon as its master is.
            whole = whole and (paths.running is None or running >= needed[part.name])
        return Progress(
            needed,
            ready=whole and (ready is None or passes(live, ready)),
            active=active,
            halted=suspended is None or passes(live, suspended),
        )

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        tests: dict[Outcome, str | None]
        tests = {"Succeeded": self._declared.succeeded, "Failed": self._declared.failed}
        for outcome, test in tests.items():
            if test and passes(live, test):
                condition = true_conditions(live).get(test, {})
                return outcome, time_ms(condition.get("lastTransitionTime"))
        return None, None

    def spec(self, live: Object) -> GangSpec:
        spec, path = super().spec(live), self._declared.priority_class
        name = path and value_at(live, path)
        return spec.evolve(pod_priority_class=str(name)[:253]) if name else spec

    def _located(self, obj: Object) -> Iterator[tuple[PodSetPaths, Part]]:
        for paths in self._declared.pod_sets:
            late = passes(obj, paths.late) if isinstance(paths.late, str) else paths.late
            for name, entry, within in _entries(obj, paths):
                if not (name and is_label_value(name)):
                    fix = "use up to 63 letters, digits, '-', '_' or '.'"
                    raise BadWorkload(f"{name[:80]!r} cannot name a pod set; {fix}.")
                template = template_at(entry, paths.template, within)
                yield paths, Part(name.lower(), _count(entry, paths, within), template, late=late)


class Configured(Declared):
    """The adapter of a kind of the user's own. Its gangs carry its declaration."""

    def project(self, live: Object) -> GangSeen:
        seen = super().project(live)
        spec = seen.spec.evolve(declaration=self._declared)
        return seen.evolve(source=self._info.qualified, spec=spec)

    async def patch_status(self, cluster: Cluster, live: Object, status: Object) -> Object:
        try:
            return await super().patch_status(cluster, live, status)
        except NotFound:  # Its CRD may have no status subresource.
            return await patch_unchanged(cluster, self.resource, live, {"status": status})


def _entries(obj: Object, paths: PodSetPaths) -> Iterator[tuple[str, Any, str]]:
    """The name of each pod set, the value that its paths begin at, and that value's own path."""
    found = value_at(obj, paths.each or paths.template)
    if not found and paths.optional:
        return
    if paths.each is None:
        yield paths.name or MAIN, obj, ""
    elif found and isinstance(found, dict):
        yield from ((key, entry, f"{paths.each}.{key}.") for key, entry in sorted(found.items()))
    elif found and isinstance(found, list):
        for index, entry in enumerate(found):
            name = paths.name and value_at(entry, paths.name)
            yield str(name or f"{MAIN}-{index}"), entry, f"{paths.each}[{index}]."
    else:
        fix = "add them there, or correct the declared path"
        raise BadWorkload(f"{paths.each} finds no list or map of pod sets; {fix}.")


def _count(entry: Any, paths: PodSetPaths, within: str) -> int:
    count = value_at(entry, paths.count) if paths.count else 1
    count = paths.default_count if count is None else count
    if type(count) is not int:
        fix = "write one there, or correct the declared path or give it a defaultCount"
        raise BadWorkload(f"{within}{paths.count} finds no whole number of pods; {fix}.")
    return count
