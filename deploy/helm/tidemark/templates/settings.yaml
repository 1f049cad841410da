apiVersion: v1
kind: ConfigMap
metadata: {{- include "tidemark.metadata" (list . "settings") | nindent 2 }}
data:
  {{- /* Text goes through as it is: a map's keys get sorted, and later group patterns win. */}}
  settings.yaml: {{ ternary .Values.settings (toYaml (.Values.settings | default dict)) (kindIs "string" .Values.settings) | default "{}" | quote }}
