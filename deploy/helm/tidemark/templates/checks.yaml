{{- /* What the schema could only refuse without saying how to fix it. */}}
{{- $database := .Values.database }}
{{- $nats := .Values.nats }}
{{- $databases := compact (list $database.url $database.urlSecret.name $database.bundled.enabled) }}
{{- $buses := compact (list $nats.url $nats.bundled.enabled) }}

{{- if not .Values.image.repository }}
{{- fail "Set image.repository to where you pushed the image that deploy/Dockerfile builds." }}
{{- end }}

{{- if eq .Values.mode "single" }}
{{- if or $databases $buses }}
{{- fail "mode=single runs on SQLite, and would ignore database and nats. Set mode=split." }}
{{- end }}
{{- else if ne (len $databases) 1 }}
{{- fail "mode=split needs just one of database.url, database.urlSecret.name and database.bundled.enabled." }}
{{- else if ne (len $buses) 1 }}
{{- fail "mode=split needs just one of nats.url and nats.bundled.enabled." }}
{{- end }}

{{- if regexMatch "://[^/@]*:.*@|password=" $database.url }}
{{- fail "database.url holds a password, which anyone who can read pods would see. Use database.passwordSecret or database.urlSecret." }}
{{- end }}
{{- if contains "@" $nats.url }}
{{- fail "nats.url holds credentials, which anyone who can read pods would see. Use nats.user with nats.passwordSecret, or nats.tokenSecret." }}
{{- end }}
{{- if or (ne (empty $nats.user) (empty $nats.passwordSecret.name)) (and $nats.user $nats.tokenSecret.name) }}
{{- fail "Set both nats.user and nats.passwordSecret.name, or else only nats.tokenSecret.name." }}
{{- end }}

{{- if eq .Values.cloudProvider "aws" }}
{{- if not .Values.aws.region }}
{{- fail "Set aws.region to the region of the Auto Scaling groups." }}
{{- end }}
{{- if not (or .Values.aws.clusterName .Values.aws.tags .Values.nodeGroups) }}
{{- fail "No Auto Scaling group is named. Set aws.clusterName, aws.tags or nodeGroups." }}
{{- end }}
{{- end }}

{{- $capi := .Values.clusterAPI }}
{{- if and (eq .Values.cloudProvider "clusterapi") (or $capi.workloadKubeconfig.secret $capi.managementKubeconfig.secret) }}
{{- if not (or $capi.clusterName $capi.labels .Values.nodeGroups) }}
{{- fail "A management cluster may hold other clusters' groups, whose nodes Tidemark would not see. Set clusterAPI.clusterName, clusterAPI.labels or nodeGroups." }}
{{- end }}
{{- end }}

{{- range .Values.nodeGroups }}
{{- if gt (int .min) (int .max) }}
{{- fail (printf "In nodeGroups, the min of %s is above its max." .name) }}
{{- end }}
{{- end }}

{{- $owned := dict
  "address" "the probes expect port 8085"
  "cloud-config" "set clusterAPI.managementKubeconfig"
  "cloud-provider" "set cloudProvider"
  "cluster" "set cluster"
  "config" "set settings"
  "database" "set database"
  "kubeconfig" "set clusterAPI.workloadKubeconfig"
  "leader-elect" "two pods can overlap, and would then both act"
  "leader-elect-resource-name" "set lease.name"
  "lease-resource-name" "set lease.name"
  "namespace" "set lease.namespace"
  "nats" "set nats"
  "shadow" "set shadow"
}}
{{- range $flag, $_ := .Values.extraArgs }}
{{- with get $owned (replace "_" "-" $flag) }}
{{- fail (printf "Remove %s from extraArgs: %s." $flag .) }}
{{- end }}
{{- end }}
