{{- /* Selectors and the caBundle are left out, so that the watcher alone owns those fields. */}}
{{- include "gangline.generated" (list . "guards" dict) }}
{{- if $version := include "gangline.policyVersion" . }}
{{- $apiVersion := printf "admissionregistration.k8s.io/%s" $version }}
{{- include "gangline.generated" (list . "policies" (dict "apiVersion" $apiVersion)) }}
{{- else }}
{{- $certManager := .Values.hold.certManager }}
{{- $inject := dict "cert-manager.io/inject-ca-from" "gangline-system/gangline-webhook" }}
{{- $extra := ternary (dict "metadata" (dict "annotations" $inject)) dict $certManager.enabled }}
{{- include "gangline.generated" (list . "webhook" $extra) }}
---
apiVersion: v1
kind: Service
{{ include "gangline.metadata" "gangline-webhook" }}
spec:
  selector: {{- include "gangline.selector" (include "gangline.serviceFor" (list . "watcher")) | nindent 4 }}
  {{- /* The one pod holds new Jobs while it is still replaying its log. */}}
  {{- if not .Values.kafka.brokers }}
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
{{- if $certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gangline.metadata" "gangline-webhook" }}
spec:
  secretName: gangline-webhook-cert-manager
  dnsNames: [gangline-webhook.gangline-system.svc]
  issuerRef: {{ $certManager.issuerRef | default (dict "name" "gangline-webhook") | toJson }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gangline.metadata" "gangline-webhook" }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The watcher fills it in. Made here, because the right to create a Secret cannot name one.
apiVersion: v1
kind: Secret
{{ include "gangline.metadata" "gangline-webhook-tls" }}
{{- end }}
{{- end }}
