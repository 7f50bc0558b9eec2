apiVersion: v1
kind: Service
{{ include "gangline.metadata" "gangline-metrics" }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gangline}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- $metadata := include "gangline.metadata" "gangline" | fromYaml }}
{{- $metadata = merge $metadata (dict "metadata" (dict "labels" .Values.monitoring.labels)) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ toYaml $metadata }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gangline}
  endpoints:
    # A LocalQueue's `namespace` label must not give way to the pod's.
    - {port: http, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ toYaml $metadata }}
spec: {{- .Files.Get "generated/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
