{{- range $service := include "gangline.services" . | splitList " " }}
{{- $name := include "gangline.name" $service }}
{{- $own := index $.Values.services $service }}
{{- $alone := eq $service "run" }}
{{- $queries := has $service (list "run" "admission") }}
{{- $webhook := and (has $service (list "run" "watcher")) (not (include "gangline.policyVersion" $)) }}
{{- $certificate := and $webhook $.Values.hold.certManager.enabled }}
{{- $kafka := dict }}
{{- if not $alone }}
{{- $kafka = mergeOverwrite (deepCopy $.Values.kafka) ($own.kafka | default dict) | include "gangline.kafka" | fromYaml }}
{{- end }}
{{- $container := include "gangline.container" (dict "root" $ "kafka" $kafka) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "gangline.metadata" $name }}
spec:
  {{- if $alone }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "gangline.selector" $service | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gangline.selector" $service | nindent 8 }}
        {{- if $queries }}
        gangline.io/queries: "true"
        {{- end }}
        {{- with $.Values.pods.labels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        kubectl.kubernetes.io/default-container: {{ $service }}
        {{- with $.Values.pods.annotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (has $service (list "evictor" "tables")) }}
      {{- /* Service links would set variables that begin with GANGLINE_. */}}
      enableServiceLinks: false
      {{- range $field, $value := omit $.Values.pods "labels" "annotations" "env" }}
      {{- if $value }}{{ dict $field $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- if not $alone }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gangline.selector" $service | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ $service }}
          args:
            - {{ $service }}
            - --listen=0.0.0.0:8080
            {{- if $queries }}
            - --queries-listen=127.0.0.1:8471
            {{- end }}
            {{- if $webhook }}
            - --webhook-listen=0.0.0.0:{{ include "gangline.webhookPort" $ }}
            {{- end }}
            {{- if $certificate }}
            - --webhook-certificates=/etc/gangline/webhook
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if $webhook }}
            - {name: webhook, containerPort: {{ include "gangline.webhookPort" $ }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            {{- /* The webhook needs no log, so a Kafka outage must not empty its Service. */}}
            {{- if and $webhook (not $alone) }}
            tcpSocket: {port: webhook}
            {{- else }}
            httpGet: {path: /readyz, port: http}
            {{- end }}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          {{- $container | nindent 10 }}
            {{- if $certificate }}
            - {name: webhook, mountPath: /etc/gangline/webhook, readOnly: true}
            {{- end }}
        {{- if and $queries ($.Values.visibility).enabled }}
        {{- $port := $.Values.visibility.port | default 8473 }}
        - name: visibility
          args: [visibility, "--listen=127.0.0.1:8474", "--api-listen=0.0.0.0:{{ $port }}"]
          ports:
            - {name: visibility, containerPort: {{ $port }}}
          resources: {{ toJson $.Values.visibility.resources }}
          {{- $container | nindent 10 }}
        {{- end }}
        {{- if and $queries $.Values.ui.enabled }}
        - name: ui
          args: {{ concat (list "ui" "--listen=127.0.0.1:8472") $.Values.ui.extraArgs | toJson }}
          resources: {{ toJson $.Values.ui.resources }}
          {{- $container | nindent 10 }}
        {{- with $.Values.ui.sidecars }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $alone }}
        - name: log
          persistentVolumeClaim:
            claimName: {{ $.Values.storage.existingClaim | default "gangline-log" | quote }}
        {{- end }}
        {{- with $kafka.sources }}
        - {name: kafka, projected: {sources: {{ toJson . }}}}
        {{- end }}
        {{- if $certificate }}
        - {name: webhook, secret: {secretName: gangline-webhook-cert-manager}}
        {{- end }}
{{- /* A budget for a lone pod would either allow everything or block its node's drain. */}}
{{- if gt (int $own.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gangline.metadata" $name }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gangline.selector" $service | nindent 6 }}
{{- end }}
{{- end }}
