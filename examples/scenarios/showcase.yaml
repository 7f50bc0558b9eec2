# Four teams on twelve nodes: borrowing, preemption, a pool, fragmentation and a gang that never
# gets ready. See it with `gangline ui --scenario examples/scenarios/showcase.yaml`.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 5m
  blockAdmission: false
  requeuingStrategy: {backoffBaseSeconds: 300, backoffLimitCount: 3}
---
apiVersion: v1
kind: Node
metadata:
  name: a100
  labels: {tier: a100, nvidia.com/gpu.product: NVIDIA-A100}
  annotations: {sim.gangline.io/copies: "8"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: h100
  labels: {tier: h100, nvidia.com/gpu.product: NVIDIA-H100}
  annotations: {sim.gangline.io/copies: "4"}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100, annotations: {gangline.io/capacity: fixed}}
spec: {nodeLabels: {tier: a100}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec: {nodeLabels: {tier: h100}}
---
apiVersion: gangline.io/v1alpha1
kind: MachinePool
metadata: {name: reserved}
spec:
  machineTypes:
    - name: gpu8
      flavor: h100
      partitions:
        - {name: prod, size: 3, rules: [{selector: workload-type=service, priority: 100}]}
        - name: dev
          size: 1
          rules:
            - {selector: workload-type=workspace, priority: 100}
            - {selector: workload-type, priority: 10}
---
apiVersion: v1
kind: Namespace
metadata: {name: language}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: language}
spec:
  namespaceSelector: {}
  cohortName: research
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: 24}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: language, namespace: language}
spec: {clusterQueue: language}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  namespaceSelector: {}
  cohortName: research
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: 12}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech, namespace: speech}
spec: {clusterQueue: speech}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  cohortName: research
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: 28}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision, namespace: vision}
spec: {clusterQueue: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: product}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: product}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 40}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: product, namespace: product}
spec: {clusterQueue: product}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: detector
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {sim.gangline.io/at: 0s}
spec:
  parallelism: 2
  completions: 2
  activeDeadlineSeconds: 12000
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 190m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: chat-api
  namespace: product
  labels: {kueue.x-k8s.io/queue-name: product, gangline.io/workload-type: service}
  annotations: {sim.gangline.io/at: 2m}
spec:
  parallelism: 3
  completions: 3
  activeDeadlineSeconds: 18600
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 5h}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}]
---
# These borrow, and leave two GPUs free on each of their nodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: asr-sweep
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: speech}
  annotations: {sim.gangline.io/at: 5m, sim.gangline.io/copies: "5", sim.gangline.io/every: 7m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 10200
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 160m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 6}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: augment
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {sim.gangline.io/at: 12m, sim.gangline.io/copies: "3", sim.gangline.io/every: 20m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 1800
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 24m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 2}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nightly-eval
  namespace: product
  labels: {kueue.x-k8s.io/queue-name: product}
  annotations: {sim.gangline.io/at: 20m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 6000
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 90m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}]
---
# It takes back what speech borrowed.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: language
  labels: {kueue.x-k8s.io/queue-name: language}
  annotations: {sim.gangline.io/at: 1h}
spec:
  parallelism: 3
  completions: 3
  activeDeadlineSeconds: 9600
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 150m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}]
---
# A workspace outranks a job in the dev partition.
apiVersion: batch/v1
kind: Job
metadata:
  name: notebook
  namespace: product
  labels: {kueue.x-k8s.io/queue-name: product, gangline.io/workload-type: workspace}
  annotations: {sim.gangline.io/at: 85m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 4200
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 1h}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 2}}}]
---
# It times out, backs off, and is deactivated in the end.
apiVersion: batch/v1
kind: Job
metadata:
  name: bad-image
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {sim.gangline.io/at: 95m}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 3600
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: never}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
# Enough GPUs are free, but no node has four.
apiVersion: batch/v1
kind: Job
metadata:
  name: segmenter
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {sim.gangline.io/at: 2h}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 3000
  template:
    metadata:
      annotations: {sim.gangline.io/ready-after: 2m, sim.gangline.io/run-for: 45m}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
