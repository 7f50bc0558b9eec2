"""The Spark operator's SparkApplication: its driver and its executors are one gang.

Spark makes the pods, from a role's fields and `sparkConf` laid over its `template`. They are
charged what Spark will request for them, overhead included. The injection goes in that template.
"""

import re
from collections import Counter
from decimal import Decimal

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig, labels_of, section, time_ms
from gangline_schemas.gangs import InadmissibleReason
from gangline_workloads.kinds.injection import Added, Injection, read_undo, remove_injection
from gangline_workloads.kinds.paths import BadWorkload
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Outcome, Progress, Suspendable

_ROLES = ("driver", "executor")
_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "Succeeded",
    "FAILED": "Failed",
    "SUBMISSION_FAILED": "Failed",
}
_SIZE = re.compile(r"([0-9]{1,15})(b|[kmgtp]b?)?")
_LEAST_OVERHEAD_MIB = 384
# A role's fields that the operator sets on its pods, by their names in a pod spec.
_COPIED = {
    "affinity": "affinity",
    "hostNetwork": "hostNetwork",
    "podSecurityContext": "securityContext",
    "priorityClassName": "priorityClassName",
    "serviceAccount": "serviceAccountName",
}


class SparkApplication(Suspendable):
    """The adapter of a SparkApplication in cluster mode, with a fixed number of executors."""

    def parts(self, obj: Object) -> list[Part]:
        spec = obj["spec"]
        executors = _setting(spec, "executor", "instances", "spark.executor.instances")
        return [
            Part("driver", 1, _template(spec, "driver")),
            Part("executor", int(executors or 1), _template(spec, "executor"), late=True),
        ]

    def progress(self, live: Object) -> Progress:
        needed = {part.name: part.pods for part in self.parts(live)}
        executors = Counter((dig(live, "status", "executorState") or {}).values())
        whole = executors["RUNNING"] + executors["COMPLETED"] >= needed["executor"]
        state = _state(live)
        return Progress(needed, ready=state == "RUNNING" and whole, halted=state == "SUSPENDED")

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        outcome = _OUTCOMES.get(_state(live))
        if _state(live) == "SUBMISSION_FAILED" and _is_submitted_again(live):
            return None, None
        return outcome, time_ms(dig(live, "status", "terminationTime")) if outcome else None

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        spec = submitted["spec"]
        dynamic = _setting(spec, "dynamicAllocation", "enabled", "spark.dynamicAllocation.enabled")
        if spec.get("mode", "cluster") != "cluster":
            message = "Its driver would not run in a pod; set spec.mode to cluster."
        elif dynamic.lower() == "true":
            message = "A gang has a fixed size; turn dynamicAllocation off and set instances."
        else:
            return None
        return InadmissibleReason(type="Unsupported", message=message)

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        added = {}
        for part in self.parts(draft):
            patch, added[part.name] = injection.as_patch(part.template, part.name)
            role = section(draft, "spec", part.name)
            template = role["template"] = role.get("template") or _blank(part.name)
            for half, fields in patch.items():
                own = section(template, half)
                for field, more in fields.items():
                    old = own.get(field) or type(more)()
                    own[field] = old | more if isinstance(more, dict) else old + more
        return added

    def restored(self, live: Object, *, counts: bool = True) -> Object:
        draft, added = super().restored(live, counts=counts), read_undo(live).added
        for role in _ROLES:
            if dig(draft, "spec", role, "template", "spec"):
                template = draft["spec"][role]["template"]
                remove_injection(template, added.get(role))
                if template == _blank(role):
                    del draft["spec"][role]["template"]
        return draft


def _state(app: Object) -> str:
    return dig(app, "status", "applicationState", "state") or ""


def _is_submitted_again(app: Object) -> bool:
    policy = dig(app, "spec", "restartPolicy") or {}
    attempts = dig(app, "status", "submissionAttempts") or 0
    left = attempts <= policy.get("onSubmissionFailureRetries", -1)
    return policy.get("type") == "Always" or (policy.get("type") == "OnFailure" and left)


def _setting(spec: Object, role: str, field: str, key: str) -> str:
    """A role's field, or else its key in `sparkConf`. Empty if there is neither."""
    value = dig(spec, role, field)
    return _conf(spec, key) if value is None else str(value)


def _conf(spec: Object, key: str) -> str:
    return str(dig(spec, "sparkConf", key) or "")


def _blank(role: str) -> Object:
    return {"spec": {"containers": [{"name": f"spark-kubernetes-{role}"}]}}


def _template(spec: Object, role: str) -> Object:
    """A new template, much as the role's pods will be."""
    own = spec[role]
    base = own.get("template") or _blank(role)
    pod: Object = dict(base.get("spec") or {})
    pod |= {name: own[field] for field, name in _COPIED.items() if field in own}
    containers = list(pod.get("containers") or _blank(role)["spec"]["containers"])
    names = [each.get("name") for each in containers]
    index = names.index(name) if (name := f"spark-kubernetes-{role}") in names else 0
    containers[index] = _container(spec, role, containers[index])
    selector = (spec.get("nodeSelector") or {}) | (own.get("nodeSelector") or {})
    mounted = {each["name"] for each in own.get("volumeMounts") or ()}
    additions = {
        "initContainers": own.get("initContainers"),
        "tolerations": own.get("tolerations"),
        "volumes": [each for each in spec.get("volumes") or () if each["name"] in mounted],
    }
    pod |= {field: [*(pod.get(field) or ()), *more] for field, more in additions.items() if more}
    pod["containers"] = [*containers, *(own.get("sidecars") or ())]
    pod["nodeSelector"] = (pod.get("nodeSelector") or {}) | selector
    metadata = {
        "labels": labels_of(base) | (own.get("labels") or {}),
        "annotations": annotations_of(base) | (own.get("annotations") or {}),
    }
    return {"metadata": metadata, "spec": pod}


def _container(spec: Object, role: str, base: Object) -> Object:
    own, memory = spec[role], f"{_memory_mib(spec, role)}Mi"
    cpu = _setting(spec, role, "coreRequest", f"spark.kubernetes.{role}.request.cores")
    cpu = cpu or _setting(spec, role, "cores", f"spark.{role}.cores") or "1"
    requests = (dig(base, "resources", "requests") or {}) | {"cpu": cpu, "memory": memory}
    limits = (dig(base, "resources", "limits") or {}) | {"memory": memory}
    if cpu_limit := _setting(spec, role, "coreLimit", f"spark.kubernetes.{role}.limit.cores"):
        limits["cpu"] = cpu_limit
    gpu = f"spark.{role}.resource.gpu"
    if (vendor := _conf(spec, f"{gpu}.vendor")) and (amount := _conf(spec, f"{gpu}.amount")):
        limits[f"{vendor}/gpu"] = amount
    if dig(own, "gpu", "name") and dig(own, "gpu", "quantity"):
        limits[own["gpu"]["name"]] = own["gpu"]["quantity"]
    image = own.get("image") or spec.get("image") or _conf(spec, "spark.kubernetes.container.image")
    container = base | {"resources": {"requests": requests, "limits": limits}}
    given = {"image": image, "securityContext": own.get("securityContext")}
    return container | {field: value for field, value in given.items() if value}


def _memory_mib(spec: Object, role: str) -> int:
    heap = _mib(_setting(spec, role, "memory", f"spark.{role}.memory") or "1g")
    factor = (
        _conf(spec, f"spark.{role}.memoryOverheadFactor")
        or spec.get("memoryOverheadFactor")
        or _conf(spec, "spark.kubernetes.memoryOverheadFactor")
        or ("0.4" if spec.get("type") in ("Python", "R") else "0.1")
    )
    stated = _setting(spec, role, "memoryOverhead", f"spark.{role}.memoryOverhead")
    total = heap + (
        _mib(stated) if stated else max(int(Decimal(factor) * heap), _LEAST_OVERHEAD_MIB)
    )
    if role == "executor" and spec.get("type") == "Python":
        total += _mib(_conf(spec, "spark.executor.pyspark.memory") or "0")
    if role == "executor" and _conf(spec, "spark.memory.offHeap.enabled").lower() == "true":
        total += _mib(_conf(spec, "spark.memory.offHeap.size") or "0", bare="b")
    return total


def _mib(size: str, bare: str = "m") -> int:
    """`bare` is the unit of a number that has none."""
    if (match := _SIZE.fullmatch(size.strip().lower())) is None:
        raise BadWorkload(
            f"Spark cannot read the memory size {size[:40]!r}; write it as 512m or 2g."
        )
    return int(match[1]) << 10 * "bkmgtp".index((match[2] or bare)[0]) >> 20
