{{/*
Takes the Kafka values, and gives the environment and the projected volume's sources.
Credentials are files, so they show in no pod spec and a renewed one needs no restart.
*/}}
{{- define "gangline.kafka" -}}
{{- $env := dict -}}
{{- $sources := list -}}
{{- if .replicationFactor }}{{ $_ := set $env "REPLICATION_FACTOR" .replicationFactor }}{{ end -}}
{{- if .tls.enabled }}{{ $_ := set $env "TLS" "true" }}{{ end -}}
{{- if .sasl.mechanism }}{{ $_ := set $env "SASL_MECHANISM" .sasl.mechanism }}{{ end -}}
{{- if ne (empty .sasl.mechanism) (empty .sasl.secret) -}}
{{- fail "Set both kafka.sasl.mechanism and kafka.sasl.secret, or neither." -}}
{{- end -}}
{{- $login := dict "USERNAME_FILE" "username" "PASSWORD_FILE" "password" -}}
{{- if eq .sasl.mechanism "OAUTHBEARER" }}{{ $login = dict "TOKEN_FILE" "token" }}{{ end -}}
{{- range list
  (dict "secret" .tls.caSecret "files" (dict "CA_FILE" "ca.crt"))
  (dict "secret" .tls.clientSecret "files" (dict "CERT_FILE" "tls.crt" "KEY_FILE" "tls.key"))
  (dict "secret" .sasl.secret "files" $login)
-}}
{{- if .secret -}}
{{- $items := list -}}
{{- range $variable, $key := .files -}}
{{- $_ := set $env $variable (printf "/etc/gangline/kafka/%s" $key) -}}
{{- $items = append $items (dict "key" $key "path" $key) -}}
{{- end -}}
{{- $sources = append $sources (dict "secret" (dict "name" .secret "items" $items)) -}}
{{- end -}}
{{- end -}}
{{ dict "env" $env "sources" $sources | toYaml }}
{{- end }}
