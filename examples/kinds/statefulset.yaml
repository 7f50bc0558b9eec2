# Its replicas are one gang, of workload type service. It can be scaled while it runs.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  replicas: 2
  serviceName: shards
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, infinity]
        resources: {limits: {nvidia.com/gpu: 1}}
