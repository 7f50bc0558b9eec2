# A store and the Job that uses it are one gang.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: bundle
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  components:
  - template:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: bundle-store}
      spec:
        selector:
          matchLabels: {app: bundle-store}
        template:
          metadata:
            labels: {app: bundle-store}
          spec:
            containers:
            - name: main
              image: busybox:1.37
              command: [sleep, infinity]
              resources: {requests: {cpu: 1}}
  - template:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: bundle-train}
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: main
              image: busybox:1.37
              command: [sleep, "60"]
              resources: {limits: {nvidia.com/gpu: 1}}
