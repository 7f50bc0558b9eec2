# Runs on 2 to 8 GPUs: as many as the queue has room for, and fewer when others need them.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    kueue.x-k8s.io/queue-name: team
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
    kueue.x-k8s.io/job-min-parallelism: "2"
spec:
  parallelism: 8
  completions: 100
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: trial
        image: busybox
        command: [sleep, "60"]
        resources: {limits: {nvidia.com/gpu: 1}}
