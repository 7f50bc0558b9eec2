{{/* Takes the root, verbs and a suffix such as /status, and gives a rule for each workload kind. */}}
{{- define "gangline.kindRules" -}}
{{- range $group, $plurals := (first .).Files.Get "generated/kinds.yaml" | fromYaml }}
- apiGroups: [{{ $group }}]
  resources: [{{ join (printf "%s, " (last $)) $plurals }}{{ last $ }}]
  verbs: [{{ index $ 1 }}]
{{- end }}
{{- range include "gangline.declared" (first .) | fromJsonArray }}
- apiGroups: [{{ .group | quote }}]
  resources: [{{ print .plural (last $) | quote }}]
  verbs: [{{ index $ 1 }}]
{{- end }}
{{- end }}

{{/* Takes a name and subjects, and binds them to the ClusterRole and the Role of that name. */}}
{{- define "gangline.bindings" -}}
{{- if last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gangline.clusterMetadata" (first .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ first . }}}
subjects: {{ last . | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gangline.metadata" (first .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ first . }}}
subjects: {{ last . | toJson }}
{{- end }}
{{- end }}

{{/* Takes the root and a part, and binds the account that does that part's work. */}}
{{- define "gangline.accountBindings" -}}
{{- $name := include "gangline.serviceFor" . | include "gangline.name" -}}
{{- $account := dict "kind" "ServiceAccount" "namespace" "gangline-system" "name" $name -}}
{{- include "gangline.bindings" (list (printf "gangline-%s" (last .)) (list $account)) -}}
{{- end }}

{{/* Takes a Lease's name. `gangline run` takes no Lease. */}}
{{- define "gangline.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, patch]
{{- end }}

{{- define "gangline.queueKinds" -}}
[clusterqueues, localqueues, cohorts, resourceflavors, topologies, workloadpriorityclasses, workloads, admissionchecks, provisioningrequestconfigs]
{{- end }}
