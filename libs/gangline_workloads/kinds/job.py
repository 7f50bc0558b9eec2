"""Kubernetes' own Job."""

from contextlib import suppress

from gangline_kube.cluster import Cluster, Conflict, NotFound, Object, Refused
from gangline_kube.objects import annotations_of, controller_of, dig, true_conditions
from gangline_kube.resources import PODS
from gangline_schemas import keys
from gangline_schemas.gangs import Grant, InadmissibleReason
from gangline_workloads.elastic import is_elastic
from gangline_workloads.job_counts import completes_if_suspended, pods_at_once, succeeded
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Outcome, Progress, Suspendable
from gangline_workloads.options import invalid_value, positive_number
from gangline_workloads.pod_specs import MAIN


class Job(Suspendable):
    """The adapter of a batch Job, which has one pod set."""

    controller = "kubernetes.io/job-controller"
    endings = ("Complete", "Failed")
    locks = ("startTime",)
    scales = True

    def parts(self, obj: Object) -> list[Part]:
        spec = obj["spec"]
        return [Part(MAIN, pods_at_once(spec), spec["template"], _min_parallelism(obj))]

    def progress(self, live: Object) -> Progress:
        spec, status = live["spec"], live.get("status") or {}
        count, completions = pods_at_once(spec), spec.get("completions")
        done = succeeded(live) + _count_indexes(status.get("failedIndexes") or "")
        left = (count if completions is None else completions) - done
        active = status.get("active") or 0
        if completions is None and done:
            # After its first success such a Job replaces no pod.
            left = min(left, active)
        return Progress(
            needed={MAIN: max(0, min(count, left))},
            ready=(status.get("ready") or 0) + done >= count,
            active=active,
            terminating=status.get("terminating") or 0,
            halted="Suspended" in true_conditions(live),
            evictable=not (completes_if_suspended(live) or _is_finishing(live)),
        )

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        """Its last condition waits for terminating pods, which on a dead node is for ever."""
        ended, status = super().ending(live), live.get("status") or {}
        only_terminating = status.get("terminating") and not status.get("active")
        if ended[0] or not (only_terminating and status.get("startTime") and _is_finishing(live)):
            return ended
        return "Failed" if "FailureTarget" in true_conditions(live) else "Succeeded", None

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        annotations, spec = annotations_of(submitted), submitted["spec"]
        if keys.MIN_PARALLELISM in annotations and _min_parallelism(submitted) is None:
            fix = f"write a whole number above 0 and below its {pods_at_once(spec)} pods"
            return invalid_value(keys.MIN_PARALLELISM, annotations[keys.MIN_PARALLELISM], fix)
        follow = annotations.get(keys.COMPLETIONS_FOLLOW, "false")
        if follow.lower() not in ("true", "false"):
            return invalid_value(keys.COMPLETIONS_FOLLOW, follow, "write true or false")
        if _completions_follow(submitted) and not (
            spec.get("completionMode") == "Indexed"
            and spec.get("completions") == spec.get("parallelism", 1)
        ):
            fix = "that needs completionMode Indexed, and completions equal to parallelism"
            return invalid_value(keys.COMPLETIONS_FOLLOW, follow, fix)
        return None

    def lower(self, draft: Object, reduced: dict[str, int]) -> dict[str, tuple[int, int]]:
        if MAIN not in reduced:
            return {}
        spec = draft["spec"]
        fields = ("parallelism", "completions") if _completions_follow(draft) else ("parallelism",)
        lowered = {field: (spec.get(field, 1), reduced[MAIN]) for field in fields}
        spec.update(dict.fromkeys(fields, reduced[MAIN]))
        return lowered

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        if self.is_suspended(live):
            await orphan_stuck_pods(cluster, live)
        try:
            await super().start(cluster, live, attempt, grant)
        except Refused as error:
            # Early Kubernetes 1.36 takes no template edit until its controller has seen the Job.
            if "field is immutable" in str(error) and "Suspended" not in true_conditions(live):
                raise Conflict("its controller has yet to mark the Job as suspended") from error
            raise

    async def stop(self, cluster: Cluster, live: Object, attempt: int) -> None:
        if not _is_finishing(live):
            await super().stop(cluster, live, attempt)
        elif not dig(live, "status", "startTime") and not self.ending(live)[0]:
            # It ended just as we rewound it, and a Job without a start time may not finish.
            started = live["metadata"]["creationTimestamp"]
            await self.patch_status(cluster, live, {"startTime": started})

    async def unlock(self, cluster: Cluster, live: Object) -> Object:
        return live if _is_finishing(live) else await super().unlock(cluster, live)


async def orphan_stuck_pods(cluster: Cluster, job: Object) -> None:
    """Take from a suspended Job the pods that are still terminating, as those of a lost node are.

    Under `podReplacementPolicy: Failed` it would wait for them, and so start short of pods.
    """
    if job["spec"].get("podReplacementPolicy") != "Failed" or not dig(job, "status", "terminating"):
        return
    namespace, uid = job["metadata"]["namespace"], job["metadata"]["uid"]
    labels = dig(job, "spec", "selector", "matchLabels") or {}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    # With no owner, these marks would make the pod a gang of its own.
    unmarked = {"labels": {keys.QUEUE: None}, "annotations": {keys.USER: None}}
    async for page in cluster.list(PODS, namespace, labels=selector):
        for pod in page.items:
            meta = pod["metadata"]
            if "deletionTimestamp" in meta and (controller_of(pod) or {}).get("uid") == uid:
                patch = {"metadata": {"uid": meta["uid"], "ownerReferences": None, **unmarked}}
                with suppress(NotFound):
                    await cluster.patch(PODS, namespace, meta["name"], patch)


def _is_finishing(live: Object) -> bool:
    """Its outcome is decided, and its controller only waits for the last pods to end."""
    conditions = true_conditions(live)
    return "SuccessCriteriaMet" in conditions or "FailureTarget" in conditions


def _min_parallelism(obj: Object) -> int | None:
    least = positive_number(annotations_of(obj).get(keys.MIN_PARALLELISM))
    pods = pods_at_once(obj["spec"])
    if least and is_elastic(obj):
        return min(least, pods)  # It may be scaled down to its minimum, or below.
    return least if least and least < pods else None


def _completions_follow(obj: Object) -> bool:
    return annotations_of(obj).get(keys.COMPLETIONS_FOLLOW, "").lower() == "true"


def _count_indexes(intervals: str) -> int:
    """How many indexes a list such as "1,3-5" names."""
    bounds = (interval.split("-") for interval in intervals.split(",") if interval)
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in bounds)
