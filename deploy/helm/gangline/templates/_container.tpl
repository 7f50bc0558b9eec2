{{/* What a service's container and the web page's have in common. */}}
{{- define "gangline.container" -}}
{{- $image := .root.Values.image -}}
image: {{ printf "%s:%v" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
workingDir: /tmp
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  {{- /* So that `kubectl exec` runs the reading commands with no flags. */}}
  - {name: GANGLINE_LOG, value: {{ include "gangline.log" .root | quote }}}
  {{- range $name, $value := .kafka.env }}
  - {name: GANGLINE_KAFKA_{{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- with .root.Values.pods.env }}{{ toYaml . | nindent 2 }}{{ end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if not .root.Values.kafka.brokers }}
  - {name: log, mountPath: /var/lib/gangline}
  {{- end }}
  {{- if .kafka.sources }}
  - {name: kafka, mountPath: /etc/gangline/kafka, readOnly: true}
  {{- end }}
{{- end }}
