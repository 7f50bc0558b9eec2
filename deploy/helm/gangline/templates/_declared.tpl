{{/* Takes the root, and gives the kinds that the configuration declares, as JSON. */}}
{{- define "gangline.declared" -}}
{{- $kinds := list -}}
{{- range dig "gangline" "kinds" list .Values.config -}}
{{- $plural := .plural | default (printf "%ss" (lower .kind)) -}}
{{- $fields := .suspend | default "spec.suspend" | splitList "." | rest -}}
{{- $kinds = dict "group" (dir .apiVersion) "kind" .kind "plural" $plural "fields" $fields | append $kinds -}}
{{- end -}}
{{- toJson $kinds -}}
{{- end }}

{{/* Takes the root and an object of the hold, and extends it as hold/declared.py does. */}}
{{- define "gangline.extended" -}}
{{- $object := last . -}}
{{- $key := "gangline.io/declared-kinds" -}}
{{- if dig "metadata" "annotations" $key "" $object -}}
{{- $_ := dig "gangline" "kinds" list (first .).Values.config | toJson | set $object.metadata.annotations $key -}}
{{- end -}}
{{- $text := toJson $object -}}
{{- $entries := "" -}}
{{- $jobSets := `\{"apiGroups":\["jobset\.x-k8s\.io"\]([^{}]*"resources":)\[[^\]]*\]([^{}]*)\}` -}}
{{- range include "gangline.declared" (first .) | fromJsonArray -}}
{{- $entries = printf "%s'%s/%s':['%s']," $entries .group .kind (join "','" .fields) -}}
{{- $text = printf `{"apiGroups":["%s"]${1}["%s"]${2}},${0}` .group .plural | regexReplaceAll $jobSets $text -}}
{{- end -}}
{{- replace "{'':['']}" (printf "{%s'':['']}" $entries) $text -}}
{{- end }}
