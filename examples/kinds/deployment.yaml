# Each replica is admitted by itself, as a service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  replicas: 2
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, infinity]
        resources: {limits: {nvidia.com/gpu: 1}}
