{{- $webhook := not (include "gangline.policyVersion" .) }}
{{- $bindings := .Files.Get "generated/bindings.yaml" | fromYaml }}
{{- $account := include "gangline.serviceFor" (list . "watcher") | include "gangline.name" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gangline.clusterMetadata" "gangline-watcher" }}
rules:
  {{- include "gangline.kindRules" (list . "list, watch" "") | trim | nindent 2 }}
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, limitranges, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes, clustertrainingruntimes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaimtemplates, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: {{ include "gangline.queueKinds" . }}
    verbs: [get, list, watch]
  - apiGroups: [gangline.io]
    resources: [machinepools, budgets, quotaboosts]
    verbs: [list, watch]
  # To hear from an autoscaler that a pod's node is on its way.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # To notice Kueue's controller.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # To take Kueue's finalizer and topology gate off pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To ask whether a gang's pods would be refused. The policy below allows only dry runs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get]
  # To match the hold to the configuration. It only looks for the form that is not installed.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: {{ toJson $bindings.guards }}
    verbs: [get, create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicybindings]
    resourceNames: {{ toJson $bindings.policies }}
    verbs: [get{{ if not $webhook }}, create, patch{{ end }}]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gangline-hold]
    verbs: [get{{ if $webhook }}, patch{{ end }}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gangline.clusterMetadata" "gangline-dry-run-only" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: by-the-watcher
      expression: request.userInfo.username == 'system:serviceaccount:gangline-system:{{ $account }}'
  validations:
    - expression: request.?dryRun.orValue(false)
      message: Gangline may create a pod only as a dry run.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "gangline.clusterMetadata" "gangline-dry-run-only" }}
spec:
  policyName: gangline-dry-run-only
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gangline.metadata" "gangline-watcher" }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gangline-config]
    verbs: [list, watch]
  {{- if and $webhook (not .Values.hold.certManager.enabled) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gangline-webhook-tls]
    verbs: [get, update]
  {{- end }}
  {{- if .Values.kafka.brokers }}
  {{- include "gangline.leaseRules" "gangline-watcher" | nindent 2 }}
  {{- end }}
{{- include "gangline.accountBindings" (list . "watcher") }}
