# A gang loses a node, misses its recovery timeout, and starts again once the node is replaced.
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
metadata: {name: training}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {name: default, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training}
spec: {clusterQueue: training}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: training}
  annotations: {sim.gangline.io/at: 0s}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 1m, sim.gangline.io/run-for: 1h}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-node-2
  annotations: {sim.gangline.io/at: 20m, sim.gangline.io/action: delete}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-node-3
  annotations: {sim.gangline.io/at: 25m}
status:
  allocatable: {nvidia.com/gpu: 8}
