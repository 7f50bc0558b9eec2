# It can never start, so `simulate` gives a reason and `check` a finding.
apiVersion: batch/v1
kind: Job
metadata:
  name: typo
  labels: {kueue.x-k8s.io/queue-name: team}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: busybox, resources: {limits: {nvidia.com/gpus: 1}}}
