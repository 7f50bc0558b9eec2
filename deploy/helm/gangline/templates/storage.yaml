{{- if not (or .Values.kafka.brokers .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "gangline.metadata" "gangline-log" }}
  annotations: {{- .Files.Get "generated/keep.yaml" | fromYaml | toYaml | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.storage.size }}}
{{- end }}
