# Speech borrows the GPUs that vision leaves idle, and vision takes them back when it needs them.
apiVersion: v1
kind: Node
metadata:
  name: gpu-node
  annotations: {sim.gangline.io/copies: "4"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: default}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  cohortName: research
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {name: default, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  namespaceSelector: {}
  cohortName: research
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {name: default, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: speech
  labels: {kueue.x-k8s.io/queue-name: speech}
  annotations: {sim.gangline.io/at: 0s, sim.gangline.io/copies: "4", sim.gangline.io/every: 1m}
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 2h, sim.gangline.io/terminate-after: 20s}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {sim.gangline.io/at: 30m}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 1h}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
