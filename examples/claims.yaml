# A Job whose pods each claim two large GPUs on one NUMA node. Try it on `gangline stack up --dra`.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: claimed
  annotations: {gangline.io/capacity: fixed}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: claimed}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [gpu.example.com]
      flavors:
        - name: claimed
          resources: [{name: gpu.example.com, nominalQuota: 16}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: claimed}
spec: {clusterQueue: claimed}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-large-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
            selectors:
              - cel:
                  expression: device.capacity["gpu.example.com"].memory.compareTo(quantity("40Gi")) >= 0
      constraints:
        - matchAttribute: gpu.example.com/numa
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claims
  labels: {kueue.x-k8s.io/queue-name: claimed}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: two-large-gpus}
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            claims: [{name: gpus}]
