# The label goes on the Job template, and each Job is queued like any other.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    metadata:
      labels:
        kueue.x-k8s.io/queue-name: team
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: main
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {limits: {nvidia.com/gpu: 1}}
