"""The edits of a Workload that are refused, because they could not take effect."""

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_workloads.hold import cel
from gangline_workloads.hold.cel import NEW, OLD

RULES = [
    {
        "apiGroups": ["kueue.x-k8s.io"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["workloads"],
        "scope": "*",
    }
]
_OURS = (keys.STAMP, keys.GRANT, keys.GANG, keys.POD_SETS, keys.PREBUILT_FOR, keys.PRIORITY)
_FOR_A_JOB = " || ".join(
    f"{cel.annotation(OLD, key)}.hasValue()" for key in (keys.POD_SETS, keys.PREBUILT_FOR)
)
_BOOST = cel.annotation(NEW, keys.PRIORITY_BOOST)


def validations() -> list[Object]:
    job = f"{NEW}.metadata.?labels[?'{keys.JOB_UID}'] == {cel.label(OLD, keys.JOB_UID)}"
    marks = " && ".join(f"{cel.annotation(NEW, k)} == {cel.annotation(OLD, k)}" for k in _OURS)
    return [
        cel.validation(
            f"{_BOOST}.orValue('0').matches('^[+-]?[0-9]{{1,9}}$')",
            f"The annotation {keys.PRIORITY_BOOST} must be a whole number of up to nine digits.",
        ),
        cel.validation(
            f"{cel.CREATING} || ({marks})",
            f"Only Gangline changes the annotations {', '.join(_OURS)}.",
        ),
        _follows_its_job(job, f"the label {keys.JOB_UID}", "It cannot be given to another"),
        _follows_its_job(_same("queueName", "''"), "spec.queueName", _relabel(keys.QUEUE)),
        _follows_its_job(
            _same("maximumExecutionTimeSeconds", "0"),
            "spec.maximumExecutionTimeSeconds",
            _relabel(keys.MAX_EXEC_SECONDS),
        ),
        _follows_its_job(
            f"{_same_class('priorityClassName')} && {_same_class('priorityClassRef.?name')}"
            f" && ({_class_of(NEW)} != '' || {_class_of(OLD)} == '')",
            "the priority class",
            f"Patch spec.priority, or change the job's label {keys.PRIORITY_CLASS}",
        ),
        _follows_its_job(_same_pod_sets(), "spec.podSets", "Edit the job"),
    ]


def _same(field: str, unset: str) -> str:
    return " == ".join(f"{of}.?spec.?{field}.orValue({unset})" for of in (NEW, OLD))


def _class_of(of: str) -> str:
    return f"{of}.?spec.?priorityClassRef.?name.orValue({of}.?spec.?priorityClassName.orValue(''))"


def _same_class(field: str) -> str:
    """A client of one API version drops the other's spelling, which is no edit."""
    return f"{NEW}.?spec.?{field}.orValue({_class_of(OLD)}) == {_class_of(OLD)}"


def _same_pod_sets() -> str:
    """A typed client writes a template back with other empty fields, so it is held to less."""
    whole, outline = (
        " == ".join(f"{of}.?spec.?podSets.orValue([]){part}" for of in (NEW, OLD))
        for part in ("", f".map(s, {_OUTLINE})")
    )
    return f"{cel.MANAGER}.startsWith('kubectl') ? {whole} : {outline}"


_OUTLINE = (
    "[dyn(s.?name.orValue('main')), dyn(s.?count.orValue(1)), dyn(s.?minCount.orValue(0)), "
    "dyn(s.?template.?spec.?nodeSelector.orValue({})), "
    "dyn(s.?template.?spec.?containers.orValue([]).map(c, c.?image.orValue('')))]"
)


def _relabel(key: str) -> str:
    return f"Change the job's label {key}"


def _follows_its_job(unchanged: str, field: str, fix: str) -> Object:
    message = f"This Workload follows its job, so a change of {field} would have no effect. {fix}."
    return cel.validation(f"{cel.CREATING} || !({_FOR_A_JOB}) || ({unchanged})", message)
