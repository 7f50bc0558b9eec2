"""A gang whose pods the API server would refuse."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from gangline_check.against_cluster import check_references
from gangline_check.containers import check_resources
from gangline_check.context import CheckContext, ClusterObjects
from gangline_check.findings import Finding, error, warning
from gangline_check.fitting import empty_cluster, queued_gang
from gangline_check.shapes import mapping_at
from gangline_check.workloads import submitted, templates_of
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Object, Refused
from gangline_kube.objects import UNREADABLE
from gangline_schemas.documents import Document
from gangline_workloads.dry_run import Refusal, likeness, refusal_of, trial_pod

_MAX_TRIALS = 50
_UNSUBMITTED_UID = "00000000-0000-0000-0000-000000000000"


async def try_pods(api: ApiCluster, documents: Sequence[Document], found: ClusterObjects) -> None:
    """Add the answers of dry runs to `found`. A user who may not create pods gets none."""
    around = CheckContext(documents, found)
    pods = {key: pod for each in documents for key, pod in _trial_pods(each, around).items()}
    for key, pod in list(pods.items())[:_MAX_TRIALS]:
        with suppress(*UNREADABLE):
            try:
                found.trials[key] = await refusal_of(api, pod)
            except Refused as refused:
                if " denied " in (cause := str(refused).rpartition("forbidden: ")[2]):
                    found.trials[key] = cause


def _trial_pods(document: Document, around: CheckContext) -> dict[int, Object]:
    with suppress(*UNREADABLE):
        if gang := queued_gang(document, around):
            (ref, spec), obj = gang, submitted(document)[1]
            meta = {"name": ref.name, "namespace": ref.namespace, "uid": _UNSUBMITTED_UID}
            unused = {pod_set.name for pod_set in spec.pod_sets if not pod_set.count}
            templates = (
                each for name, each in templates_of(obj, around).items() if name not in unused
            )
            pods = (trial_pod(obj | {"metadata": meta}, each) for each in templates)
            return {likeness(pod): pod for pod in pods}
    return {}


def check_refusals(document: Document, around: CheckContext) -> Iterator[Finding]:
    if not (gang := queued_gang(document, around)) or any(check_resources(document, around)):
        return
    (ref, spec), at = gang, (*submitted(document)[0], "spec")
    # A dry run knows nothing of the objects among the files.
    written = {
        str(each.body.get("kind"))
        for each in around.documents
        if mapping_at(each.body, "metadata").get("namespace") in (None, ref.namespace)
    }
    trials = around.cluster.trials if around.cluster else {}
    answers = [trials[key] for key in _trial_pods(document, around) if key in trials]
    unproven = bool(not answers or any(answers) or written & {"LimitRange", "ResourceQuota"})
    if problem := empty_cluster(around).refusal(ref.namespace, spec, likely=unproven):
        yield error(document, at, f"the API server would refuse its pods: {problem}")
        return
    # A missing RuntimeClass has a finding of its own.
    if any(each.field.endswith("runtimeClassName") for each in check_references(document, around)):
        written.add("RuntimeClass")
    for answer in answers:
        if isinstance(answer, Refusal) and answer.kind not in written:
            yield error(document, at, f"t{answer.message[1:]}")
        elif isinstance(answer, str):
            text = f"a dry run of its pod as you was refused: {answer}"
            yield warning(document, at, f"{text}; make sure that its controller may create them")
