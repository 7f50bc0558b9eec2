# The head and its workers are one gang, of a fixed size.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: notebook
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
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
