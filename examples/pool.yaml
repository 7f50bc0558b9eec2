# A pool of the nodes labelled tier=reserved, with the nodes labelled tier=spot to fall back on.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: reserved
  annotations: {gangline.io/hourly-price: nvidia.com/gpu=2.10}
spec:
  nodeLabels: {tier: reserved}
  # Only this flavor's gangs get the toleration, so this keeps other queues off the machines:
  #   kubectl taint node -l tier=reserved pool=reserved:NoSchedule
  tolerations: [{key: pool, value: reserved, effect: NoSchedule}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: spot
  annotations:
    gangline.io/hourly-price: nvidia.com/gpu=1.20
    gangline.io/capacity: fixed    # Leave this out if an autoscaler adds the nodes.
spec: {nodeLabels: {tier: spot}}
---
apiVersion: gangline.io/v1alpha1
kind: MachinePool
metadata: {name: reserved}
spec:
  machineTypes:
  - name: gpu8
    flavor: reserved
    partitions:
    - name: prod
      size: "75%"
      rules:
      - {selector: "workload-type in (job,service)", priority: 100}
    - name: dev
      size: "25%"
      rules:
      # A submitter chooses the workload type, so the project says who may gain by it.
      - {selector: "workload-type=workspace,project=research", priority: 100}
      - {selector: "workload-type", priority: 10, quota: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: pool}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: reserved
      resources: [{name: nvidia.com/gpu, nominalQuota: 32}]
    - name: spot
      resources: [{name: nvidia.com/gpu, nominalQuota: 32}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: pool}
spec: {clusterQueue: pool}
---
apiVersion: v1
kind: Namespace
metadata: {name: research}    # With no label gangline.io/project, its name is its project.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: pool, namespace: research}
spec: {clusterQueue: pool}
---
# Five whole machines: four from the pool and one from spot.
apiVersion: batch/v1
kind: Job
metadata:
  name: wide
  labels:
    kueue.x-k8s.io/queue-name: pool
  annotations:
    gangline.io/flavor-order: reserved,spot
    gangline.io/replace-after: 30m
spec:
  parallelism: 5
  completions: 5
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, "600"]
        resources: {limits: {nvidia.com/gpu: 8}}
