{{- define "gangline.labels" -}}
app.kubernetes.io/name: gangline
app.kubernetes.io/part-of: gangline
{{- end }}

{{/* Takes a name. Names are fixed, since a cluster has one Gangline. */}}
{{- define "gangline.clusterMetadata" -}}
metadata:
  name: {{ . }}
  labels: {{- include "gangline.labels" . | nindent 4 }}
{{- end }}

{{- define "gangline.metadata" -}}
{{ include "gangline.clusterMetadata" . }}
  namespace: gangline-system
{{- end }}

{{/* Takes a service. Its Deployment and its account have this name. */}}
{{- define "gangline.name" -}}
{{ eq . "run" | ternary "gangline" (printf "gangline-%s" .) }}
{{- end }}

{{- define "gangline.selector" -}}
app.kubernetes.io/name: gangline
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* `helm upgrade --reuse-values` takes the earlier chart's defaults, which lack any later value. */}}
{{- define "gangline.webhookPort" -}}
{{ .Values.hold.webhookPort | default 9443 }}
{{- end }}

{{- define "gangline.services" -}}
{{ empty .Values.kafka.brokers | ternary "run" "watcher admission evictor tables" }}
{{- end }}

{{/* Takes the root and a part, and gives the service that does that part's work. */}}
{{- define "gangline.serviceFor" -}}
{{ empty (first .).Values.kafka.brokers | ternary "run" (last .) }}
{{- end }}

{{- define "gangline.log" -}}
{{- with .Values.kafka -}}
{{- if .brokers -}}
kafka://{{ join "," .brokers }}{{ with .prefix }}/{{ . }}{{ end }}
{{- else -}}
sqlite:////var/lib/gangline/log.db
{{- end -}}
{{- end -}}
{{- end }}

{{/* The version of MutatingAdmissionPolicy to use, or nothing for the webhook. */}}
{{- define "gangline.policyVersion" -}}
{{- $version := eq .Values.hold.form "policy" | ternary .Values.hold.policyVersion "" -}}
{{- range list "v1beta1" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) -}}
{{- $version = . -}}
{{- end -}}
{{- end -}}
{{- if ne .Values.hold.form "webhook" }}{{ $version }}{{ end -}}
{{- end }}

{{/* Takes the root, a file in generated/, and fields to lay over each of its objects. */}}
{{- define "gangline.generated" -}}
{{- $labels := dict "metadata" (dict "labels" (include "gangline.labels" . | fromYaml)) -}}
{{- range (first .).Files.Get (printf "generated/%s.yaml" (index . 1)) | fromYamlArray }}
---
{{ mergeOverwrite . $labels (last $) | list (first $) | include "gangline.extended" | fromJson | toYaml }}
{{- end }}
{{- end }}
