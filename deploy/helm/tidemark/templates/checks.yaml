{{- /* What the schema could only refuse without saying how to fix it. */}}
{{- $database := .Values.database }}
{{- $nats := .Values.nats }}
{{- $databases := compact (list $database.url $database.urlSecret.name $database.bundled.enabled) }}
{{- $buses := compact (list $nats.url $nats.bundled.enabled) }}

{{- if not .Values.image.repository }}
{{- fail "Set image.repository to where you pushed the image that deploy/Dockerfile builds." }}
{{- end }}

{{- /* These are names and addresses, which would otherwise match nothing without a word. */}}
{{- range $section := list "aws" "azure" "gce" "externalgrpc" "clusterAPI" "cloudConfigs" "nodeGroups" "notifications" "traces" "web" }}
{{- range $key, $value := get $.Values $section | default dict }}
{{- if contains "\u00a0" (toJson $value) }}
{{- fail (printf "%s.%v has a no-break space, as web pages do. Type the value again." $section $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $key, $value := (.Values.azure | default dict).tags }}
{{- if not $value }}
{{- fail (printf "azure.tags.%s is empty. Give the tag's value, or remove it." $key) }}
{{- end }}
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

{{- range append (values .Values.services) .Values.pods }}
{{- range (. | default dict).env }}
{{- if and (eq (toString .name) "TIDEMARK_WEBHOOK_URL") .value }}
{{- fail "env holds the webhook's address, which anyone who can read pods would see. Use notifications.urlSecret." }}
{{- end }}
{{- end }}
{{- end }}
{{- with (.Values.traces | default dict).endpoint }}
{{- if regexMatch "^[^/]*//[^/]*@" . }}
{{- fail "traces.endpoint holds credentials, which anyone who can read pods would see. Use traces.headersSecret." }}
{{- else if not (regexMatch "^https?://[!-~]+$" .) }}
{{- fail "traces.endpoint must begin with http:// or https://, and hold no space." }}
{{- end }}
{{- end }}

{{- $providers := include "tidemark.providers" . | fromJsonArray }}
{{- $configs := .Values.cloudConfigs | default dict }}
{{- $servers := include "tidemark.grpcServers" . | fromJson }}
{{- if and (eq (len $providers) 1) (contains "=" .Values.cloudProvider) }}
{{- fail "A single provider takes no name of its own. Remove NAME= from cloudProvider." }}
{{- end }}
{{- $names := list }}
{{- range $providers }}
{{- if has .name $names }}
{{- fail (printf "cloudProvider names %s twice. Give one of them a name of its own, as in other=%s." .name .kind) }}
{{- end }}
{{- $names = append $names .name }}
{{- $kind := list $ .kind }}
{{- $hasGroups := or (include "tidemark.discovery" $kind | fromJsonArray) (include "tidemark.namesGroups" $kind) }}
{{- $hasConfig := hasKey $configs .name }}
{{- if eq .kind "aws" }}
{{- if not $.Values.aws.region }}
{{- fail "Set aws.region to the region of the Auto Scaling groups." }}
{{- else if not $hasGroups }}
{{- fail "No Auto Scaling group is named. Set aws.clusterName, aws.tags or nodeGroups." }}
{{- end }}
{{- else if eq .kind "azure" }}
{{- $azure := $.Values.azure | default dict }}
{{- if not (or $hasConfig (and $azure.subscriptionId $azure.resourceGroup)) }}
{{- fail (printf "Set azure.subscriptionId and azure.resourceGroup, or cloudConfigs.%s." .name) }}
{{- else if and $azure.resourceGroup (regexMatch "(^|[,=])azure,(.*[,=])?azure(,|$)" $.Values.cloudProvider) }}
{{- fail "azure.resourceGroup would override the cloud config of each Azure provider. Remove it." }}
{{- else if not $hasGroups }}
{{- fail "No scale set is named. Set azure.clusterName, azure.tags or nodeGroups." }}
{{- end }}
{{- else if and (eq .kind "gce") (not $hasGroups) }}
{{- fail "No managed instance group is named. Set gce.namePrefixes or nodeGroups." }}
{{- else if eq .kind "externalgrpc" }}
{{- $server := get $servers .name }}
{{- if eq $hasConfig (not (empty $server.address)) }}
{{- fail (printf "The gRPC provider %s needs just one of externalgrpc.address and cloudConfigs.%s." .name .name) }}
{{- end }}
{{- else if eq .kind "clusterapi" }}
{{- $capi := $.Values.clusterAPI }}
{{- if $hasConfig }}
{{- fail (printf "Remove %s from cloudConfigs, and set clusterAPI.managementKubeconfig." .name) }}
{{- else if and (or $capi.workloadKubeconfig.secret $capi.managementKubeconfig.secret) (not (or $capi.clusterName $capi.labels (include "tidemark.namesGroups" $kind))) }}
{{- fail "A management cluster may hold other clusters' groups, whose nodes Tidemark would not see. Set clusterAPI.clusterName, clusterAPI.labels or nodeGroups." }}
{{- end }}
{{- end }}
{{- end }}

{{- range concat (keys $configs) (keys ((.Values.externalgrpc | default dict).servers | default dict)) }}
{{- if not (has . $names) }}
{{- fail (printf "cloudProvider has no provider named %s. Add it, or remove it from cloudConfigs and externalgrpc.servers." .) }}
{{- end }}
{{- end }}

{{- /* A pod that lacks its own identity would sign in as its node, or not at all. */}}
{{- range $cloud, $key := dict "azure" "ClientId" "gce" "ServiceAccount" }}
{{- $given := get $.Values $cloud | default dict }}
{{- if and (include "tidemark.uses" (list $ $cloud)) (or (get $given (print "actuator" $key)) (get $given (print "watcher" $key))) }}
{{- range $role, $isUsed := dict "actuator" (not $.Values.shadow) "watcher" (or $.Values.shadow (eq $.Values.mode "split")) }}
{{- if and $isUsed (not (get $given (print $role $key))) }}
{{- fail (printf "Set %s.%s%s too." $cloud $role $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range (.Values.gce | default dict).namePrefixes }}
{{- if gt (int .min) (int .max) }}
{{- fail (printf "In gce.namePrefixes, the min of %s is above its max." .prefix) }}
{{- end }}
{{- end }}

{{- range .Values.nodeGroups }}
{{- if and (or .provider (gt (len $names) 1)) (not (has .provider $names)) }}
{{- fail (printf "In nodeGroups, give %s a provider: %s." .name (join " or " $names)) }}
{{- end }}
{{- if gt (int .min) (int .max) }}
{{- fail (printf "In nodeGroups, the min of %s is above its max." .name) }}
{{- end }}
{{- end }}

{{- $owned := dict
  "address" "the probes expect port 8085"
  "cloud-config" "set cloudConfigs, or clusterAPI.managementKubeconfig"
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
  "webhook-format" "set notifications.format"
  "webhook-url" "put the address in a Secret, and set notifications.urlSecret"
  "webhook-url-file" "set notifications.urlSecret"
}}
{{- range $flag, $_ := .Values.extraArgs }}
{{- with get $owned (replace "_" "-" $flag) }}
{{- fail (printf "Remove %s from extraArgs: %s." $flag .) }}
{{- end }}
{{- end }}
