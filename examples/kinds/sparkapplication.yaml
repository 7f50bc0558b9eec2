# The driver and its executors are one gang. Each is charged 1g and Spark's overhead of 384 MiB.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: count
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0
  mainClass: com.example.Count
  mainApplicationFile: local:///opt/count.jar
  driver:
    cores: 1
    memory: 1g
  executor:
    instances: 2
    cores: 1
    memory: 1g
    gpu: {name: nvidia.com/gpu, quantity: 1}
