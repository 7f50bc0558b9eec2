# For a RoleBinding in a team's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gangline.clusterMetadata" "gangline-submitter" }}
rules:
  {{- include "gangline.kindRules" (list . "get, list, watch, create, update, patch, delete" "") | trim | nindent 2 }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [pods/log, events, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [get, list, watch]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [localqueues/pendingworkloads]
    verbs: [get]
---
# Whoever may view a namespace may see its queues and why its gangs wait.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gangline.clusterMetadata" "gangline-namespace-viewer" }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [get, list, watch]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [localqueues/pendingworkloads]
    verbs: [get]
{{- $read := "get, list, watch" }}
{{- range $name, $verbs := dict "gangline-viewer" $read "gangline-queue-admin" (print $read ", create, update, patch, delete") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gangline.clusterMetadata" $name }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: {{ include "gangline.queueKinds" . }}
    verbs: [{{ $verbs }}]
  - apiGroups: [gangline.io]
    resources: [machinepools, budgets, quotaboosts]
    verbs: [{{ $verbs }}]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [clusterqueues/pendingworkloads, localqueues/pendingworkloads]
    verbs: [get]
  # For `gangline check`.
  - apiGroups: [""]
    resources: [namespaces, nodes, limitranges]
    verbs: [list]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes, clustertrainingruntimes]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gangline.metadata" $name }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gangline-config]
    verbs: [{{ $verbs }}]
  # The reading commands reach the query server by port-forward.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- end }}
{{- include "gangline.bindings" (list "gangline-viewer" .Values.access.viewers) }}
{{- include "gangline.bindings" (list "gangline-queue-admin" .Values.access.queueAdmins) }}
