{{- /* Templates rather than crds/, which Helm never upgrades and `helm template` leaves out. */}}
{{- if .Values.crds.install }}
{{- $keep := .Files.Get "generated/keep.yaml" | fromYaml }}
{{- include "gangline.generated" (list . "crds" (dict "metadata" (dict "annotations" $keep))) }}
{{- end }}
