apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gangline.clusterMetadata" "gangline-admission" }}
rules:
  # To start and stop gangs.
  {{- include "gangline.kindRules" (list . "get, patch" "") | trim | nindent 2 }}
  {{- include "gangline.kindRules" (list . "patch" "/status") | trim | nindent 2 }}
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes, clustertrainingruntimes]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # To move a service's waiting pods when its queue or priority is changed.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  # To show what it decided.
  - apiGroups: [kueue.x-k8s.io]
    resources: {{ include "gangline.queueKinds" . }}
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, patch, delete]
  # For objectRetentionPolicies.
  {{- include "gangline.kindRules" (list . "delete" "") | trim | nindent 2 }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, clusterqueues/status, localqueues/status, cohorts/status, admissionchecks/status]
    verbs: [patch]
  # To ask the autoscaler for a gang's nodes.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [gangline.io]
    resources: [machinepools, budgets, quotaboosts]
    verbs: [get, list, watch]
  - apiGroups: [gangline.io]
    resources: [machinepools/status, budgets/status, quotaboosts/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create]
  # To address an Event to one that it cannot read.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [get]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gangline.metadata" "gangline-admission" }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gangline-config]
    verbs: [get]
  {{- if .Values.kafka.brokers }}
  {{- include "gangline.leaseRules" "gangline-admission" | nindent 2 }}
  {{- end }}
{{- include "gangline.accountBindings" (list . "admission") }}
