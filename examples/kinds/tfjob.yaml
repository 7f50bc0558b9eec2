# A chief and two workers, as one gang.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      template:
        spec:
          containers:
          - name: tensorflow
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {requests: {cpu: 1}}
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: tensorflow
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {limits: {nvidia.com/gpu: 1}}
