# A master and two workers, as one gang.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  paddleReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
          - name: paddle
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {requests: {cpu: 1}}
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: paddle
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {limits: {nvidia.com/gpu: 1}}
