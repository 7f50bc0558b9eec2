# A healthy gang runs, and a second waits for its quota. Then three pods that each want most of
# one shared card are admitted: one runs, two stay Pending, and the gang times out until deleted.
apiVersion: v1
kind: Node
metadata:
  name: gpu-node
  annotations: {sim.gangline.io/copies: "2"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata: {name: hami-node}
status:
  allocatable: {nvidia.com/gpualloc: 10, nvidia.com/gpucores: 100, nvidia.com/gpumem: 16384}
---
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 10s
  blockAdmission: true
  requeuingStrategy: {backoffBaseSeconds: 5}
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
  name: first
  labels: {kueue.x-k8s.io/queue-name: training}
  annotations: {sim.gangline.io/at: 0s}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2s, sim.gangline.io/run-for: 15s}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  labels: {kueue.x-k8s.io/queue-name: training}
  annotations: {sim.gangline.io/at: 5s}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2s, sim.gangline.io/run-for: 10s}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: shared-card}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpualloc, nvidia.com/total-gpucores, nvidia.com/total-gpumem]
      flavors:
        - name: default
          resources:
            - {name: nvidia.com/gpualloc, nominalQuota: 10}
            - {name: nvidia.com/total-gpucores, nominalQuota: 1000}
            - {name: nvidia.com/total-gpumem, nominalQuota: 20000}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: shared-card}
spec: {clusterQueue: shared-card}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: one-card
  labels: {kueue.x-k8s.io/queue-name: shared-card}
  annotations: {sim.gangline.io/at: 30s}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits: {nvidia.com/gpualloc: 1, nvidia.com/gpucores: 80, nvidia.com/gpumem: 4096}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: one-card
  annotations: {sim.gangline.io/at: 60s, sim.gangline.io/action: delete}
