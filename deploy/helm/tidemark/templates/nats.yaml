{{- if .Values.nats.bundled.enabled }}
{{- $this := list . "nats" }}
{{- $name := printf "%s-nats" (include "tidemark.name" .) }}
{{ include "tidemark.bundled" (append $this 4222) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tidemark.metadata" $this | nindent 2 }}
data:
  nats.conf: |
    authorization { user: tidemark, password: $PASSWORD }
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tidemark.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "tidemark.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidemark.selector" $this | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "tidemark.podCommon" (list . .Values.pods) | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.bundled.image }}
          {{- include "tidemark.containerSecurity" . | nindent 10 }}
          command: [nats-server]
          args: [--config=/etc/nats/nats.conf]
          env:
            {{- include "tidemark.secretVariable" (list "PASSWORD" (dict "name" $name "key" "password")) | nindent 12 }}
          ports:
            - {name: nats, containerPort: 4222}
          readinessProbe: {tcpSocket: {port: nats}, periodSeconds: 5}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
{{- end }}
