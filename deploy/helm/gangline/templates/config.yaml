{{- with .Values.config }}
{{- $head := dict "apiVersion" "config.kueue.x-k8s.io/v1beta2" "kind" "Configuration" }}
apiVersion: v1
kind: ConfigMap
{{ include "gangline.metadata" "gangline-config" }}
data:
  controller_manager_config.yaml: |
    {{- mergeOverwrite $head . | toYaml | nindent 4 }}
{{- end }}
