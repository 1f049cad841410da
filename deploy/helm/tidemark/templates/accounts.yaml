{{- range $service := include "tidemark.services" . | splitList " " }}
{{- $annotations := merge dict (include "tidemark.pods" (list $ $service) | fromYaml).serviceAccountAnnotations }}
{{- if and (eq $.Values.cloudProvider "aws") (include "tidemark.needsWorld" $service) }}
{{- with ternary $.Values.aws.watcherRoleArn $.Values.aws.actuatorRoleArn (or (eq $service "watcher") $.Values.shadow) }}
{{- $_ := set $annotations "eks.amazonaws.com/role-arn" . }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tidemark.metadata" (list $ $service) | nindent 2 }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
