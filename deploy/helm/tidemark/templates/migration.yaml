{{- /*
No hook: one that ran before the install would wait for a bundled database that is yet to be made.
The services wait for the schema themselves. A Job cannot change, so its name follows its content.
*/}}
{{- if and (eq .Values.mode "split") .Values.migration.enabled }}
{{- $this := list . "migrate" }}
{{- $content := toJson (list .Release.Revision .Chart.Version .Chart.AppVersion .Values) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tidemark.name" . }}-migrate-{{ sha256sum $content | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tidemark.labels" $this | nindent 4 }}
spec:
  backoffLimit: 6
  template:
    metadata:
      labels: {{- merge (include "tidemark.labels" $this | fromYaml) .Values.pods.labels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.pods.annotations }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "tidemark.podCommon" (list . .Values.pods) | nindent 6 }}
      containers:
        - {{ include "tidemark.container" . | indent 10 | trim }}
          args: [db, upgrade, {{ print "--wait=" .Values.migration.wait | quote }}]
          env:
            {{- include "tidemark.databaseEnv" . | indent 12 }}
            {{- range .Values.pods.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.pods.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts: {{- include "tidemark.volumeMounts" $this | nindent 12 }}
      volumes: {{- include "tidemark.volumes" $this | nindent 8 }}
{{- end }}
