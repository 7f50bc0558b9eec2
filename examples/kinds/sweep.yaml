# A kind of your own. examples/declared-kind.yaml tells Gangline where its fields are.
apiVersion: example.com/v1
kind: Sweep
metadata:
  name: tune
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  coordinator:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            requests: {cpu: 100m}
  trials:
    count: 2
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: busybox
            resources:
              limits: {nvidia.com/gpu: 1}
