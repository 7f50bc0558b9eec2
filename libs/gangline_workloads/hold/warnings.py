"""The warnings that kubectl prints for a queue label that has no effect.

They are a ValidatingAdmissionPolicy, which runs after every mutation in both forms of the hold.
So an object that the hold has not given a user is one that the configuration leaves out.
"""

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, JOB_SET, LEADER_WORKER_SET, POD, POD_CARRIERS, REGISTRY
from gangline_workloads.hold import cel, declared
from gangline_workloads.hold.cel import CREATING, NEW
from gangline_workloads.hold.kinds import CRON_JOB, POD_TEMPLATE
from gangline_workloads.hold.patches import Path
from gangline_workloads.hold.scopes import rule
from gangline_workloads.options import OPTIONS

# Where people put the label: API groups, and their resources that run pods.
_RESOURCES = {
    "": ("pods", "replicationcontrollers"),
    "apps": ("deployments", "statefulsets", "replicasets", "daemonsets"),
    "batch": ("jobs", "cronjobs"),
    **{held.group: ("*",) for held in (*REGISTRY, *POD_CARRIERS) if "." in held.group},
}
RULES = [rule(group, resources, ("CREATE", "UPDATE")) for group, resources in _RESOURCES.items()]
# Nobody reads the warnings that a controller gets.
CONDITIONS = {"has-no-controller": f"!{cel.is_controlled(NEW, 'true')}"}

_PREFIX = "[^/]*(k[ue]{3,5}|x-k8s|gangline)[^/]*[/.]"
_QUEUE, _NAME = "(local[-_.]?)?[qk][a-z]{2,5}", "[-_.]?[a-z]?[na][a-z]{1,4}"
NEAR_MISS = f"(?i)^({_PREFIX}{_QUEUE}({_NAME})?|queue[-_.]?name)$"
_POD_TEMPLATES = (POD_TEMPLATE, LEADER_WORKER_SET.templates[-1])
_TEMPLATES = (*_POD_TEMPLATES, *CRON_JOB.templates)
_PLACES: tuple[Path, ...] = ((), *_TEMPLATES)
_LEFT_OUT = (
    f"The label {keys.QUEUE} has no effect here, so this runs outside any quota: Gangline leaves "
    "out this namespace or kind. See managedJobsNamespaceSelector and integrations.frameworks."
)


def validations() -> list[Object]:
    labelled, in_template = _has_queue(()), f"({' || '.join(map(_has_queue, _POD_TEMPLATES))})"
    has_user = f"({' || '.join(map(_has_user, ((), *_POD_TEMPLATES)))})"
    held = f"({cel.is_kind(*REGISTRY)} || {declared.IS_DECLARED})"
    carrier = cel.is_kind(*POD_CARRIERS)
    cron, daemons = cel.is_kind(CRON_JOB), "request.kind.kind == 'DaemonSet'"
    replicas = "request.kind.kind in ['ReplicaSet', 'ReplicationController']"
    cron_templates = " || ".join(map(_has_queue, CRON_JOB.templates))
    in_children = (
        "object.?spec.?replicatedJobs.orValue([])"
        f".exists(job, {cel.mark('job', ('template',), 'labels', keys.QUEUE)}.hasValue())"
    )
    unrecorded = (
        f"({held} && {labelled} && !{has_user}) || "
        f"({carrier} && {labelled} && !{in_template}) || "
        f"(({carrier} || {cel.is_kind(JOB)}) && {in_template} && "
        f"!{has_user}) || "
        f"({cron} && ({cron_templates}) && !({' || '.join(map(_has_user, CRON_JOB.templates))}))"
    )
    as_annotation = " || ".join(
        f"({cel.mark(NEW, place, 'annotations', keys.QUEUE)}.hasValue() && !{_has_queue(place)})"
        for place in _PLACES
    )
    near_misses = " + ".join(map(_near_misses, _PLACES))
    stranded = " + ".join(map(_not_in_a_template, ("labels", "annotations")))
    return [
        _warning(
            f"({carrier} || {cron} || {replicas}) && ({stranded}).size() > 0",
            "A setting has no effect on this kind itself. Put it in the template's metadata.",
            naming=f"({stranded})[0] + ' has no effect on a ' + request.kind.kind + "
            f"' itself. Put it in spec.' + ({cron} ? 'jobTemplate' : "
            f"{cel.is_kind(LEADER_WORKER_SET)} ? 'leaderWorkerTemplate.*Template' : 'template') + "
            "'.metadata.'",
        ),
        _warning(
            f"{cron} && {labelled} && !({cron_templates})",
            f"The label {keys.QUEUE} has no effect on a CronJob itself, so its Jobs do not join "
            "that queue. Put it in spec.jobTemplate.metadata.labels.",
        ),
        _warning(
            f"{replicas} && {labelled} && !{in_template}",
            f"The label {keys.QUEUE} has no effect on this kind itself. "
            "Put it in spec.template.metadata.labels.",
        ),
        _warning(
            f"{cel.is_kind(JOB_SET)} && !{labelled} && {in_children}",
            f"The label {keys.QUEUE} has no effect on a JobSet's Jobs. "
            "Put it in the JobSet's own metadata.labels.",
        ),
        _warning(
            f"({labelled} && !({held} || {carrier} || {cron} || {replicas})) || "
            f"({daemons} && {in_template})",
            f"The label {keys.QUEUE} has no effect on this kind, which Gangline does not queue. "
            "Submit the work as a supported kind, such as a Job.",
        ),
        _warning(f"{CREATING} && ({unrecorded})", _LEFT_OUT),
        _warning(
            f"{cel.label(NEW, keys.QUEUE)}.orValue('absent') == ''",
            f"The label {keys.QUEUE} is empty, so it has no effect. Name a LocalQueue in it.",
        ),
        _warning(
            f"!{labelled} && ({as_annotation})",
            f"{keys.QUEUE} has no effect as an annotation. Move it to metadata.labels.",
        ),
        _warning(
            f"({CREATING} || !{cel.is_kind(POD)}) && ({near_misses}).size() > 0",
            f"A label that resembles {keys.QUEUE} has no effect. Correct its key.",
            naming=f"'The label ' + ({near_misses})[0] + "
            f"' has no effect. To choose a queue, write {keys.QUEUE}.'",
        ),
    ]


def _has_queue(place: Path) -> str:
    return f"({cel.mark(NEW, place, 'labels', keys.QUEUE)}.orValue('') != '')"


def _has_user(place: Path) -> str:
    return f"{cel.mark(NEW, place, 'annotations', keys.USER)}.hasValue()"


def _not_in_a_template(field: str) -> str:
    """The keys of a submitter's options that an object has, and that its templates lack."""
    templates = (
        f"object.?{'.?'.join(place)}.?metadata.?{field}[?key].hasValue()" for place in _TEMPLATES
    )
    return (
        f"object.metadata.?{field}.orValue({{}})"
        f".filter(key, key in {cel.literal(OPTIONS)} && !({' || '.join(templates)}))"
    )


def _near_misses(place: Path) -> str:
    """The keys that resemble ours, unless they name the queue that it has anyway."""
    labels = f"object.?{'.?'.join((*place, 'metadata', 'labels'))}.orValue({{}})"
    own = f"{cel.mark(NEW, place, 'labels', keys.QUEUE)}.orValue({cel.queue(NEW)})"
    return (
        f"{labels}.filter(key, key != '{keys.QUEUE}' && key.matches('{NEAR_MISS}') && "
        f"{labels}[key] != {own})"
    )


def _warning(condition: str, message: str, naming: str = "") -> Object:
    """`naming` is an expression for a message that names the key at fault."""
    warning = {"expression": f"!({condition})", "message": message}
    return warning | {"messageExpression": naming} if naming else warning
