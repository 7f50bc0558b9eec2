# The cluster that serves is one gang, of workload type service.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  serveConfigV2: |
    applications:
    - name: model
      import_path: model:app
  rayClusterConfig:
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
