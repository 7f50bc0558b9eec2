# Everything is installed in the namespace gangline-system, whatever the release's namespace is.

# No image is published: build deploy/Dockerfile and push it to a registry of your own.
image:
  repository: gangline
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# The fields of a Kueue Configuration. When this is empty the chart leaves the ConfigMap
# gangline-config alone, so one that was copied from Kueue stays in force.
config: {}

crds:
  install: true

hold:
  # auto, policy or webhook. Auto takes MutatingAdmissionPolicies where Helm sees that API.
  form: auto
  # For `form: policy` where Helm cannot ask the cluster: v1, or v1beta1 before Kubernetes 1.36.
  policyVersion: v1
  # The port in the pod. A private GKE control plane reaches only 443 and 10250.
  webhookPort: 9443
  certManager:
    # Off, the webhook makes and renews its own certificate.
    enabled: false
    # Default: a self-signed Issuer of the chart's.
    issuerRef: {}

# The embedded log's volume. It outlasts the release.
storage:
  size: 10Gi
  className: ""
  existingClaim: ""

kafka:
  # HOST:PORT each. Naming any replaces the one pod with the four separate services.
  brokers: []
  prefix: ""  # Of the topics. Default: gangline.
  replicationFactor: 0  # 0 is the brokers' default.
  # The Secrets below are yours to make, in gangline-system.
  tls:
    enabled: false  # Naming either Secret implies it.
    caSecret: ""  # With the key ca.crt.
    clientSecret: ""  # With the keys tls.crt and tls.key.
  sasl:
    mechanism: ""  # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
    secret: ""  # With the keys username and password, or token for OAUTHBEARER.

# `run` is the one pod. Each of the others also takes `kafka.tls` and `kafka.sasl` of its own.
services:
  run:
    resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 4Gi}}
  watcher:
    replicas: 2
    resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 2Gi}}
  admission:
    replicas: 2
    resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 4Gi}}
  evictor:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 1Gi}}
  tables:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}

# The web page, on the loopback of the one pod or of admission's pods. It has no login.
ui:
  enabled: false
  extraArgs: []
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
  # Containers to run beside it, such as an authenticating proxy.
  sidecars: []

# Kueue's pending-workloads API, from a container beside the one pod or admission's. While that
# is down, Kubernetes cannot finish deleting any namespace.
visibility:
  enabled: false
  # The port in the pod. A private GKE control plane reaches only 443 and 10250.
  port: 8473
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}

# RBAC subjects, such as {kind: Group, name: platform}, to bind to the chart's roles.
access:
  queueAdmins: []
  viewers: []

# Both need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  prometheusRule: false
  labels: {}  # By which your Prometheus selects them.

# For every pod.
pods:
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  env: []
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
