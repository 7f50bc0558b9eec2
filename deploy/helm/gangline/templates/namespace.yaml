{{- /* `lookup` finds nothing under `helm template`, whose output must stand alone. */}}
{{- if not (lookup "v1" "Namespace" "" "gangline-system") }}
apiVersion: v1
kind: Namespace
{{ include "gangline.clusterMetadata" "gangline-system" }}
    pod-security.kubernetes.io/enforce: restricted
  annotations: {{- .Files.Get "generated/keep.yaml" | fromYaml | toYaml | nindent 4 }}
{{- end }}
