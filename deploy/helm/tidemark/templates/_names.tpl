{{/* Short enough that a StatefulSet's and a Job's pods still get valid labels. */}}
{{- define "tidemark.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tidemark" .Release.Name) (contains "tidemark" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- printf "%s-%s" (trunc 33 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* The templates that take a list are given the root, and then a component's name. */}}
{{- define "tidemark.selector" -}}
app.kubernetes.io/name: tidemark
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with index . 1 }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "tidemark.labels" -}}
{{ include "tidemark.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "tidemark.metadata" -}}
name: {{ include "tidemark.name" (first .) }}-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "tidemark.labels" . | nindent 2 }}
{{- end -}}

{{/* The components that run `tidemark run`, by spaces. */}}
{{- define "tidemark.services" -}}
{{ ternary "watcher decider roller actuator" "all" (eq .Values.mode "split") }}
{{- end -}}

{{/* Not empty if the component talks to Kubernetes and the cloud. */}}
{{- define "tidemark.needsWorld" -}}
{{ if has . (list "watcher" "actuator" "all" "uninstall") }}true{{ end }}
{{- end -}}

{{/* Not empty if the uninstall hook is wanted, as it is where older values lack the key. */}}
{{- define "tidemark.releasesOnUninstall" -}}
{{ if and (ne (toString .Values.releaseOnUninstall) "false") (not .Values.shadow) }}true{{ end }}
{{- end -}}

{{/* `pods`, with the component's own keys in their place. */}}
{{- define "tidemark.pods" -}}
{{- $values := (first .).Values -}}
{{- $pods := deepCopy $values.pods -}}
{{- range $key, $value := get $values.services (regexReplaceAll "^(all|uninstall)$" (index . 1) "actuator") | default dict -}}
{{- $_ := set $pods $key $value -}}
{{- end -}}
{{- toYaml $pods -}}
{{- end -}}
