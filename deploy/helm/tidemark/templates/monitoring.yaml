{{- $name := include "tidemark.name" . }}
{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata: {{- include "tidemark.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  {{- /* Only the services' pods have a port of this name, so only they become endpoints. */}}
  selector: {{- include "tidemark.selector" (list . "") | nindent 4 }}
  ports:
    - {name: http, port: 8085, targetPort: http}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $monitoring.serviceMonitor.labels (include "tidemark.labels" (list . "") | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "tidemark.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ $name }}"}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
{{- $job := ternary (printf "job=\"%s/%s\"" .Release.Namespace $name) "job=~\".*tidemark.*\"" $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $monitoring.prometheusRule.labels (include "tidemark.labels" (list . "") | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=~\".*tidemark.*\"" $job | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $monitoring.dashboard.labels (include "tidemark.labels" (list . "") | fromYaml) | toYaml | nindent 4 }}
data:
  tidemark.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
