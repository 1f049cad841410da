{{- if .Values.database.bundled.enabled }}
{{- $this := list . "postgresql" }}
{{- $name := printf "%s-postgresql" (include "tidemark.name" .) }}
{{- $bundled := .Values.database.bundled }}
{{- $user := dict "runAsUser" 70 "runAsGroup" 70 "fsGroup" 70 "fsGroupChangePolicy" "OnRootMismatch" }}
{{- $pods := merge (dict "securityContext" $user) (omit .Values.pods "securityContext") }}
{{ include "tidemark.bundled" (append $this 5432) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tidemark.metadata" $this | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "tidemark.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidemark.selector" $this | nindent 8 }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      automountServiceAccountToken: false
      {{- include "tidemark.podCommon" (list . $pods) | nindent 6 }}
      containers:
        - name: postgresql
          image: {{ quote $bundled.image }}
          {{- include "tidemark.containerSecurity" . | nindent 10 }}
          env:
            - {name: POSTGRES_USER, value: tidemark}
            - {name: POSTGRES_DB, value: tidemark}
            - {name: PGDATA, value: /data/postgresql}
            {{- include "tidemark.secretVariable" (list "POSTGRES_PASSWORD" (dict "name" $name "key" "password")) | nindent 12 }}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=tidemark]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $bundled.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote $bundled.size }}}}
{{- end }}
