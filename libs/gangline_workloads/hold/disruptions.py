"""Keeps a drain, a lost node or a spot reclaim from counting as a failure of a Job.

Kubernetes gives such a pod the condition DisruptionTarget. The pod loses the Job controller's
finalizer in the write that reports it Failed, and the controller counts only pods that have the
finalizer. A new Job also gets a podFailurePolicy rule that ignores it, for when the webhook is
down. The rule alone would not do, since the controller backs off for ignored failures too.
Both need `podReplacementPolicy: Failed`, or the pod would be counted as soon as it is deleted.

Each step is stated in Python for the webhook, then in CEL.
"""

from collections.abc import Iterator
from copy import deepcopy

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig, section, true_conditions
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, JOB_SET, KindInfo
from gangline_workloads.hold import cel
from gangline_workloads.hold.cel import CREATING, NEW
from gangline_workloads.hold.patches import add, joined, when

_CONDITION = "DisruptionTarget"
_RULE: Object = {"action": "Ignore", "onPodConditions": [{"type": _CONDITION, "status": "True"}]}
_MAX_RULES = 20
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_REPLACEMENT = "podReplacementPolicy"


def tolerate(kind: KindInfo, new: Object, old: Object | None, *, joins: bool) -> None:
    """Change `new` in place. The rules are immutable, so an update only keeps what was added."""
    before = dict(_job_specs(kind, old)) if old else {}
    for name, spec in _job_specs(kind, new):
        was, rules = before.get(name, {}), _rules(spec)
        if (joins and kind is JOB) or old is None or was.get(_REPLACEMENT) == "Failed":
            spec[_REPLACEMENT] = "Failed"
        allowed = dig(spec, "template", "spec", "restartPolicy") == "Never"
        wanted = old is None or _rules(was)[:1] == [_RULE]
        if wanted and allowed and len(rules) < _MAX_RULES and not _any_on_disruption(rules):
            # First, since a rule on exit codes would match the killed containers.
            spec["podFailurePolicy"] = {"rules": [deepcopy(_RULE), *rules]}


def mark_pods(kind: KindInfo, workload: Object) -> None:
    """Have a starting workload's pods untracked, unless its user says what a disruption means."""
    for _, spec in _job_specs(kind, workload):
        own = [rule for index, rule in enumerate(_rules(spec)) if (index, rule) != (0, _RULE)]
        if spec.get(_REPLACEMENT) == "Failed" and not _any_on_disruption(own):
            section(spec, "template", "metadata", "annotations")[keys.IGNORE_DISRUPTIONS] = "true"


def _any_on_disruption(rules: list[Object]) -> bool:
    patterns = (pattern for rule in rules for pattern in rule.get("onPodConditions") or ())
    return any(pattern.get("type") == _CONDITION for pattern in patterns)


def _rules(spec: Object) -> list[Object]:
    return dig(spec, "podFailurePolicy", "rules") or []


def _job_specs(kind: KindInfo, workload: Object) -> Iterator[tuple[str, Object]]:
    if kind is JOB:
        yield "", workload["spec"]
    elif kind is JOB_SET:
        for job in dig(workload, "spec", "replicatedJobs") or ():
            if (spec := dig(job, "template", "spec")) is not None:
                yield job.get("name", ""), spec


def untrack(pod: Object) -> None:
    """Take the Job controller's finalizer off a pod that a disruption has ended."""
    restarts = dig(pod, "spec", "restartPolicy") == "OnFailure"
    ignored = restarts or keys.IGNORE_DISRUPTIONS in annotations_of(pod)
    disrupted = dig(pod, "status", "phase") == "Failed" and _CONDITION in true_conditions(pod)
    if ignored and disrupted and JOB_FINALIZER in pod["metadata"].get("finalizers", ()):
        pod["metadata"]["finalizers"].remove(JOB_FINALIZER)


POD_CONDITIONS = {
    "ended-by-a-disruption": "object.?status.?phase.orValue('') == 'Failed' && "
    "object.status.?conditions.orValue([])"
    f".exists(each, each.type == '{_CONDITION}' && each.status == 'True')",
    "would-be-counted": f"'{JOB_FINALIZER}' in object.metadata.?finalizers.orValue([]) && "
    "(object.spec.restartPolicy == 'OnFailure' || "
    f"{cel.annotation(NEW, keys.IGNORE_DISRUPTIONS)}.hasValue())",
}
UNTRACK = add(
    ("metadata", "finalizers"),
    f"object.metadata.finalizers.filter(name, name != '{JOB_FINALIZER}')",
)

_IS_JOB, _IS_JOB_SET = cel.is_kind(JOB), cel.is_kind(JOB_SET)
_JOBS = "object.?spec.?replicatedJobs.orValue([])"
_CHILD = "job.template.spec"
_HAS_CHILD = "job.?template.?spec.hasValue()"
_CEL_RULE = (
    "{'action': dyn('Ignore'), "
    f"'onPodConditions': dyn([{{'type': '{_CONDITION}', 'status': 'True'}}])}}"
)


def is_undone() -> str:
    """Whether an update takes away something that `tolerate` puts back."""
    job = " || ".join(_job_conditions())
    child = " || ".join(_child_conditions())
    return f"({_IS_JOB} ? {job} : {_IS_JOB_SET} && {_JOBS}.exists(job, {child}))"


def patch_expression(joining: str) -> str:
    """`tolerate`."""
    replacement, rule = _job_conditions()
    job = (
        when(f"{joining} || {replacement}", add(("spec", _REPLACEMENT), "'Failed'")),
        when(rule, add(("spec", "podFailurePolicy"), _policy("object.spec"))),
    )
    values = {_REPLACEMENT: "'Failed'", "podFailurePolicy": _policy(_CHILD)}
    children = (
        f"{_JOBS}.transformList(index, job, {condition}, JSONPatch{{op: 'add', value: {value}, "
        f"path: '/spec/replicatedJobs/' + string(index) + '/template/spec/{field}'}})"
        for condition, (field, value) in zip(_child_conditions(), values.items(), strict=True)
    )
    return when(_IS_JOB, joined(job), when(_IS_JOB_SET, joined(children)))


def _job_conditions() -> tuple[str, str]:
    old = "oldObject.spec"
    return _conditions("object.spec", _replaces_failed(old), _begins_with_rule(old))


def _child_conditions() -> tuple[str, str]:
    def had(test: str) -> str:
        jobs = "oldObject.?spec.?replicatedJobs.orValue([])"
        same = "was.name == job.name && was.?template.?spec.hasValue()"
        return f"{jobs}.exists(was, {same} && {test})"

    old = "was.template.spec"
    replacement, rule = _conditions(_CHILD, had(_replaces_failed(old)), had(_begins_with_rule(old)))
    return f"({_HAS_CHILD} && {replacement})", f"({_HAS_CHILD} && {rule})"


def _conditions(spec: str, had_replacement: str, had_rule: str) -> tuple[str, str]:
    """When a Job's spec needs the replacement policy, and when it needs the rule."""
    rules = _cel_rules(spec)
    return (
        f"(!{_replaces_failed(spec)} && ({CREATING} || {had_replacement}))",
        f"({spec}.?template.?spec.?restartPolicy.orValue('') == 'Never' && "
        f"{rules}.size() < {_MAX_RULES} && !{rules}.exists(rule, "
        f"rule.?onPodConditions.orValue([]).exists(each, each.type == '{_CONDITION}')) && "
        f"({CREATING} || {had_rule}))",
    )


def _replaces_failed(spec: str) -> str:
    return f"({spec}.?{_REPLACEMENT}.orValue('') == 'Failed')"


def _begins_with_rule(spec: str) -> str:
    return f"({_cel_rules(spec)}.size() > 0 && {_cel_rules(spec)}[0] == {_CEL_RULE})"


def _cel_rules(spec: str) -> str:
    return f"{spec}.?podFailurePolicy.?rules.orValue([])"


def _policy(spec: str) -> str:
    return f"{{'rules': [dyn({_CEL_RULE})] + {_cel_rules(spec)}}}"
