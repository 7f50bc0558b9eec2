{{- /* `lookup` finds nothing under `helm template`, whose output must stand alone. */}}
{{- /* Helm makes a release's own namespace after this lookup, and would then make it twice. */}}
{{- $helms := and (eq .Release.Namespace "gangline-system") (lookup "v1" "Namespace" "" "default") }}
{{- if not (or $helms (lookup "v1" "Namespace" "" "gangline-system")) }}
apiVersion: v1
kind: Namespace
{{ include "gangline.clusterMetadata" "gangline-system" }}
    pod-security.kubernetes.io/enforce: restricted
  annotations: {{- .Files.Get "generated/keep.yaml" | fromYaml | toYaml | nindent 4 }}
{{- end }}
