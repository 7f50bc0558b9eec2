"""What a Job's numbers mean, for its adapter and for the hold."""

from gangline_kube.cluster import Object
from gangline_kube.objects import dig


def pods_at_once(spec: Object) -> int:
    parallelism, completions = spec.get("parallelism"), spec.get("completions")
    parallelism = 1 if parallelism is None else parallelism
    return int(parallelism if completions is None else min(parallelism, completions))


def succeeded(job: Object) -> int:
    uncounted = dig(job, "status", "uncountedTerminatedPods", "succeeded") or ()
    return int(dig(job, "status", "succeeded") or 0) + len(uncounted)


def completes_if_suspended(job: Object) -> bool:
    """Without `completions`, one succeeded pod and no others make it Complete."""
    return job["spec"].get("completions") is None and succeeded(job) > 0
