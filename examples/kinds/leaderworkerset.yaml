# Each replica, a leader with its two workers, is a gang.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: model
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        containers:
        - name: leader
          image: busybox:1.37
          command: [sleep, infinity]
          resources: {requests: {cpu: 1}}
    workerTemplate:
      spec:
        containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, infinity]
          resources: {limits: {nvidia.com/gpu: 1}}
