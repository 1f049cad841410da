{{/* A bundled server's Service, and a password that lasts through upgrades. Takes root, name, port. */}}
{{- define "tidemark.bundled" -}}
{{- $root := first . -}}
{{- $store := index . 1 -}}
{{- $old := lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" (include "tidemark.name" $root) $store) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
  {{- if eq $store "postgresql" }}
  {{- /* Its volume outlives the release too, and has this password. */}}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
data:
  {{- /* Letters only: NATS reads a leading digit in its configuration as a number. */}}
  password: {{ dig "data" "password" (randAlpha 32 | b64enc) $old | quote }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tidemark.metadata" . | nindent 2 }}
spec:
  selector: {{- include "tidemark.selector" . | nindent 4 }}
  ports:
    - {name: {{ $store }}, port: {{ last . }}}
{{- end -}}
