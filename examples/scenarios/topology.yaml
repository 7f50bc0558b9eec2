# Two racks of three nodes. Each gang needs two nodes of one rack, so the third waits although two
# nodes are free. When a node fails, its pod moves within the rack and the other runs on.
apiVersion: v1
kind: Node
metadata:
  name: left
  labels: {tier: gpu, rack: left}
  annotations: {sim.gangline.io/copies: "3"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: right
  labels: {tier: gpu, rack: right}
  annotations: {sim.gangline.io/copies: "3"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: racks}
spec:
  levels: [{nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: default}
spec: {nodeLabels: {tier: gpu}, topologyName: racks}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: training}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {name: default, resources: [{name: nvidia.com/gpu, nominalQuota: 48}]}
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
  annotations: {sim.gangline.io/copies: "3", sim.gangline.io/every: 1m}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: rack, sim.gangline.io/run-for: 1h}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Node
metadata:
  name: left-1
  annotations: {sim.gangline.io/at: 20m, sim.gangline.io/action: delete}
