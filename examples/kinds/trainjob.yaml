# Every Job of the runtime is one gang. The TrainJob sets how many nodes train, and their size.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: prepare-and-train
spec:
  mlPolicy: {numNodes: 1}
  template:
    spec:
      replicatedJobs:
      - name: prepare
        template:
          spec:
            template:
              spec:
                containers:
                - name: prepare
                  image: busybox:1.37
                  command: [sleep, "60"]
                  resources: {requests: {cpu: 1}}
      - name: node
        template:
          metadata:
            labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: busybox:1.37
                  command: [sleep, "60"]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  runtimeRef: {kind: TrainingRuntime, name: prepare-and-train}
  trainer:
    numNodes: 2
    resourcesPerNode: {limits: {nvidia.com/gpu: 1}}
