{{- if (.Values.visibility).enabled }}
{{- $service := include "gangline.serviceFor" (list . "admission") }}
apiVersion: v1
kind: Service
{{ include "gangline.metadata" "gangline-visibility" }}
spec:
  selector: {{- include "gangline.selector" $service | nindent 4 }}
  {{- /* An unavailable APIService stalls the deletion of namespaces, and discovery needs no log. */}}
  publishNotReadyAddresses: true
  ports:
    - {name: https, port: 443, targetPort: visibility}
{{- range $priority, $version := list "v1beta1" "v1beta2" }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
{{ include "gangline.clusterMetadata" (printf "%s.visibility.kueue.x-k8s.io" $version) }}
spec:
  group: visibility.kueue.x-k8s.io
  version: {{ $version }}
  groupPriorityMinimum: 100
  versionPriority: {{ add 100 $priority }}
  # Each pod makes its own certificate. It is sent no credentials, and its answers decide nothing.
  insecureSkipTLSVerify: true
  service: {namespace: gangline-system, name: gangline-visibility, port: 443}
{{- end }}
---
# To learn how the API server proves itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gangline.clusterMetadata" "gangline-visibility" }}
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, namespace: gangline-system, name: {{ include "gangline.name" $service }}}
{{- end }}
