# A gang of one, held by a scheduling gate until it is admitted.
apiVersion: v1
kind: Pod
metadata:
  name: probe
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: busybox:1.37
    command: [sleep, "60"]
    resources: {limits: {nvidia.com/gpu: 1}}
