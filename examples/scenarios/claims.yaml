# Two nodes of four GPUs, which DRA publishes. `pairs` has its quota at once, but each of its pods
# needs two GPUs on one NUMA node, so it waits until `singles` has ended.
apiVersion: v1
kind: Node
metadata:
  name: gpu-node
  annotations: {sim.gangline.io/copies: "2"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: gpus
  annotations: {sim.gangline.io/copies: "2"}
spec:
  driver: gpu.example.com
  nodeName: gpu-node
  pool: {name: gpu-node, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, attributes: {numa: {int: 0}, display: {bool: true}}}
    - {name: gpu-1, attributes: {numa: {int: 0}, display: {bool: false}}}
    - {name: gpu-2, attributes: {numa: {int: 1}, display: {bool: true}}}
    - {name: gpu-3, attributes: {numa: {int: 1}, display: {bool: false}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: with-display}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].display'}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: pair}
spec:
  spec:
    devices:
      requests: [{name: gpus, exactly: {deviceClassName: gpu.example.com, count: 2}}]
      constraints: [{matchAttribute: gpu.example.com/numa}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: default
  annotations: {gangline.io/capacity: fixed}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: training}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [gpu.example.com]
      flavors:
        - {name: default, resources: [{name: gpu.example.com, nominalQuota: 8}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training}
spec: {clusterQueue: training}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: singles
  labels: {kueue.x-k8s.io/queue-name: training}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 10m}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: with-display}]
      containers: [{name: main, image: busybox, resources: {claims: [{name: gpu}]}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pairs
  labels: {kueue.x-k8s.io/queue-name: training}
  annotations: {sim.gangline.io/at: 1m}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {sim.gangline.io/run-for: 30m}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: pair}]
      containers: [{name: main, image: busybox, resources: {claims: [{name: gpus}]}}]
