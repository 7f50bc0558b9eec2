# A launcher on CPUs and two GPU workers, as one gang.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: main
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {requests: {cpu: 1}}
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: main
            image: busybox:1.37
            command: [sleep, infinity]
            resources: {limits: {nvidia.com/gpu: 1}}
