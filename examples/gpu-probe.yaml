# Prints the GPU that its container can see. A plain image would have no nvidia-smi to run.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-probe
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: probe
        image: nvidia/cuda:12.4.1-base-ubuntu22.04
        command: [nvidia-smi, -L]
        resources: {limits: {nvidia.com/gpu: 1}}
