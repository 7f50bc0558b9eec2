# Three pods that are released together once all of them exist.
apiVersion: v1
kind: Pod
metadata:
  name: ring-leader
  labels:
    kueue.x-k8s.io/queue-name: team
    kueue.x-k8s.io/pod-group-name: ring
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, "60"]
    resources: {requests: {cpu: 1}}
---
apiVersion: v1
kind: Pod
metadata:
  name: ring-worker-0
  labels:
    kueue.x-k8s.io/queue-name: team
    kueue.x-k8s.io/pod-group-name: ring
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, "60"]
    resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: v1
kind: Pod
metadata:
  name: ring-worker-1
  labels:
    kueue.x-k8s.io/queue-name: team
    kueue.x-k8s.io/pod-group-name: ring
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, "60"]
    resources: {limits: {nvidia.com/gpu: 1}}
