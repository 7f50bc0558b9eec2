from gangline_schemas import keys


def pod(resources=None, **spec):
    container = {"name": "main", "image": "busybox", "resources": resources or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "probe"},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }


def job(resources=None, queue="team", annotations=None, **pod_spec):
    labels = {keys.QUEUE: queue} if queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": "train-", "labels": labels, "annotations": annotations or {}},
        "spec": {"template": {"spec": pod(resources, **pod_spec)["spec"]}},
    }


_CARD = {"nvidia.com/gpualloc": 1, "nvidia.com/gpucores": 80, "nvidia.com/gpumem": 4096}
HAMI_JOB = job({"limits": {"cpu": "20m", **_CARD}, "requests": {"cpu": "20m"}})
