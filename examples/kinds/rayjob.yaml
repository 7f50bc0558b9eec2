# The head, its workers and the pod that submits the entrypoint are one gang.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
          - name: ray-head
            image: rayproject/ray:2.46.0
            resources: {requests: {cpu: 1}}
    workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
          - name: ray-worker
            image: rayproject/ray:2.46.0
            resources: {limits: {nvidia.com/gpu: 1}}
