# A large gang waits for a long one to end. Short gangs pass it only while they cannot delay it.
apiVersion: v1
kind: Node
metadata:
  name: gpu-node
  annotations: {sim.gangline.io/copies: "2"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: default}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: shared, annotations: {gangline.io/backfill: "true"}}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {name: default, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: shared}
spec: {clusterQueue: shared}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long
  labels: {kueue.x-k8s.io/queue-name: shared}
  annotations: {sim.gangline.io/at: 0s}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 3600
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 59m}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: large
  labels: {kueue.x-k8s.io/queue-name: shared}
  annotations: {sim.gangline.io/at: 1m}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 30m}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: short
  labels: {kueue.x-k8s.io/queue-name: shared}
  annotations: {sim.gangline.io/at: 5m, sim.gangline.io/copies: "4", sim.gangline.io/every: 15m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 1200
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 19m}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}
