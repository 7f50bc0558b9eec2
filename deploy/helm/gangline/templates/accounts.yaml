{{- /* The evictor's and the tables' accounts are bound to nothing. */}}
{{- range include "gangline.services" . | splitList " " }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "gangline.name" . | include "gangline.metadata" }}
{{- end }}
