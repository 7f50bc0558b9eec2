# Two workers, as one gang.
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: jax
            image: busybox:1.37
            command: [sleep, "60"]
            resources: {limits: {nvidia.com/gpu: 1}}
