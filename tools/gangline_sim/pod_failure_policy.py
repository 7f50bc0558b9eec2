"""What a Job's `podFailurePolicy` says about a pod that has failed."""

from gangline_kube.cluster import Object


def action_for(job_spec: Object, pod: Object) -> str:
    """The action of the first rule that matches. With none, the failure counts."""
    rules = job_spec.get("podFailurePolicy", {}).get("rules", ())
    return next((str(rule["action"]) for rule in rules if _matches(rule, pod["status"])), "Count")


def waits_for_pods_to_end(job_spec: Object) -> bool:
    """Whether a terminating pod is counted and replaced only once it has ended."""
    return "podFailurePolicy" in job_spec or job_spec.get("podReplacementPolicy") == "Failed"


def _matches(rule: Object, status: Object) -> bool:
    if codes := rule.get("onExitCodes"):
        return any(
            (code in codes["values"]) == (codes["operator"] == "In")
            for container in status.get("containerStatuses", ())
            if codes.get("containerName") in (None, container["name"])
            if (code := container["state"].get("terminated", {}).get("exitCode"))
        )
    held = {(each["type"], each["status"]) for each in status.get("conditions", ())}
    return any(
        (each["type"], each.get("status", "True")) in held for each in rule["onPodConditions"]
    )
