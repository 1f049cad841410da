{{/*
RBAC cannot limit a patch to some fields, nor a create to some names. These admission policies do,
for the actuator's account alone. Each scope of _rules.tpl has its own, made along with its role.
*/}}

{{/* Not empty if they are wanted. A release from before the value existed gets them too. */}}
{{- define "tidemark.hasPolicies" -}}
{{ if dig "admissionPolicies" true .Values.rbac }}true{{ end }}
{{- end -}}

{{/* CEL: the variables `name` and `old<Name>` are maps that differ only in keys `k` that are `free`. */}}
{{- define "tidemark.sameBut" -}}
{{- $new := print "variables." (first .) -}}
{{- $old := print "variables.old" (title (first .)) -}}
{{- $free := last . -}}
{{ $new }}.all(k, {{ $free }} || (k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k])) && {{ $old }}.all(k, {{ $free }} || k in {{ $new }})
{{- end -}}

{{/* CEL: the same for lists, in their items `x`. */}}
{{- define "tidemark.sameItemsBut" -}}
variables.{{ first . }}.filter(x, !({{ last . }})) == variables.old{{ title (first .) }}.filter(x, !({{ last . }}))
{{- end -}}

{{/* The body of a policy on updates. Each key of the argument says what may change in one part. */}}
{{- define "tidemark.updatePolicy" -}}
matchConstraints:
  resourceRules:
    {{- range .resources }}
    - {apiGroups: [{{ first . | quote }}], apiVersions: ["*"], operations: [UPDATE], resources: {{ rest . | toJson }}}
    {{- end }}
variables:
  - {name: whole, expression: "dyn(object)"}
  - {name: oldWhole, expression: "dyn(oldObject)"}
  {{- range list "metadata whole {}" "spec whole {}" "status whole {}" "labels metadata {}" "annotations metadata {}" "finalizers metadata []" "ownerReferences metadata []" "taints spec []" "conditions status []" }}
  {{- $part := splitList " " . }}
  - {name: {{ first $part }}, expression: "variables.{{ index $part 1 }}.?{{ first $part }}.orValue({{ last $part }})"}
  - {name: old{{ first $part | title }}, expression: "variables.old{{ index $part 1 | title }}.?{{ first $part }}.orValue({{ last $part }})"}
  {{- end }}
validations:
  {{- $stamped := printf "k in %s" (dig "keysSetByWebhooks" list .root.Values.rbac | toJson) }}
  {{- $checks := list
    (include "tidemark.sameBut" (list "whole" "k in ['metadata', 'spec', 'status']"))
    (include "tidemark.sameBut" (list "metadata" (printf "%s || k in ['labels', 'annotations', 'finalizers', 'generation', 'managedFields']" (.metadata | default "false"))))
    (include "tidemark.sameBut" (list "labels" (printf "%s || %s" (.labels | default "false") $stamped)))
    (include "tidemark.sameBut" (list "annotations" (printf "%s || %s" (.annotations | default "false") $stamped)))
    (include "tidemark.sameItemsBut" (list "finalizers" (.finalizers | default "false")))
    (include "tidemark.sameBut" (list "spec" (.spec | default "false")))
    (include "tidemark.sameBut" (list "status" (.status | default "false")))
  }}
  {{- range concat $checks (.more | default list) }}
  - {expression: {{ quote . }}, message: {{ printf "Tidemark may change only %s." $.what | quote }}}
  {{- end }}
{{- end -}}

{{/* Each of these gives a map of policies' bodies, by name. */}}

{{- define "tidemark.clusterPolicies" -}}
{{- $kinds := list (list "apps" "deployments" "statefulsets" "replicasets") -}}
{{- $taint := "x.key.startsWith('tidemark.dev/') || x.key in ['ToBeDeletedByClusterAutoscaler', 'DeletionCandidateOfClusterAutoscaler']" -}}
{{- $marks := dict "root" . "labels" "k == 'tidemark.dev/asleep'" "annotations" "k == 'tidemark.dev/sleep'" -}}
workloads: {{- include "tidemark.updatePolicy" (merge (dict "resources" $kinds "spec" "k == 'replicas'" "what" "a workload's replicas and its own marks") $marks) | nindent 2 }}
{{- with .Values.workloads.customResources }}
{{- $custom := list }}
{{- range . }}{{ $custom = append $custom (list .apiGroup .resource) }}{{ end }}
custom-workloads: {{- include "tidemark.updatePolicy" (merge (dict "resources" $custom "what" "its own marks, and the replicas through the scale subresource") $marks) | nindent 2 }}
{{- end }}
nodes: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list "" "nodes"))
  "annotations" "k.startsWith('tidemark.dev/')"
  "spec" "k in ['taints', 'unschedulable']"
  "more" (list
    (include "tidemark.sameItemsBut" (list "taints" $taint))
    "variables.taints.all(x, x.effect != 'NoExecute' || x in variables.oldTaints)")
  "what" "a node's cordon, and an autoscaler's taints and annotations"
) | nindent 2 }}
{{- if (.Values.drains).startFirst }}
{{- /* The hash moves between two labels and keeps its value. The pod may gain or lose one owner. */}}
{{- $hash := "variables.labels[?'pod-template-hash'].orValue('') + variables.labels[?'tidemark.dev/pod-template-hash'].orValue('')" }}
detached-pods: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list "" "pods"))
  "metadata" "k == 'ownerReferences'"
  "labels" "k in ['pod-template-hash', 'tidemark.dev/pod-template-hash', 'tidemark.dev/removal']"
  "more" (list
    (printf "%s != '' && %s == %s" $hash $hash (replace ".labels" ".oldLabels" $hash))
    (include "tidemark.sameItemsBut" (list "ownerReferences" "x.kind == 'Deployment' && !x.?controller.orValue(false)")))
  "what" "the marks that detach a Deployment's pod from its ReplicaSet"
) | nindent 2 }}
{{- end }}
{{- if (.Values.drains).deletePods }}
deleted-pods:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [DELETE], resources: [pods]}
  validations:
    - expression: "oldObject.spec.?nodeName.orValue('') != '' && !oldObject.metadata.?ownerReferences.orValue([]).exists(x, x.kind in ['DaemonSet', 'Node'])"
      message: Tidemark may delete only pods that a drain has to move.
{{- end }}
nominations: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list "" "pods/status"))
  "status" "k == 'nominatedNodeName'"
  "more" (list "!('nodeName' in variables.oldSpec)")
  "what" "the nominated node of a pod that has no node"
) | nindent 2 }}
hpas: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list "autoscaling" "horizontalpodautoscalers/status"))
  "status" "k == 'conditions'"
  "more" (list (include "tidemark.sameItemsBut" (list "conditions" "x.type == 'TidemarkScaleToZero'")))
  "what" "its own condition of an HPA"
) | nindent 2 }}
{{- end -}}

{{- define "tidemark.leasePolicies" -}}
names:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [configmaps]}
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [leases]}
  validations:
    - expression: {{ printf "object.metadata.name in (request.resource.resource == 'leases' ? [%q] : %s)" .Values.lease.name (include "tidemark.ownConfigMaps" .) | quote }}
      message: Tidemark may create only its own Lease, status and memory.
{{- end -}}

{{- define "tidemark.groupsPolicies" -}}
{{- $group := .Values.clusterAPI.group -}}
{{- $mark := "k.startsWith('tidemark.dev/removal')" -}}
{{- /* On OpenShift a removal takes one label off its Machine, notes it, and may put it back. */ -}}
{{- $taken := "variables.annotations[?'tidemark.dev/removal-label'].orValue('')" -}}
{{- $oldTaken := replace ".annotations" ".oldAnnotations" $taken -}}
groups: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list $group "machinedeployments" "machinesets" "machinepools"))
  "annotations" $mark
  "spec" "k == 'replicas'"
  "what" "a group's replicas and its own mark"
) | nindent 2 }}
machines: {{- include "tidemark.updatePolicy" (dict
  "root" .
  "resources" (list (list $group "machines"))
  "annotations" (printf "%s || k.endsWith('delete-machine')" $mark)
  "labels" (printf "(k in variables.labels ? %s == k + '=' + variables.labels[k] : %s.startsWith(k + '='))" $oldTaken $taken)
  "more" (list (printf "%s in ['', %s] || variables.oldLabels.exists(k, %s == k + '=' + variables.oldLabels[k])" $taken $oldTaken $taken))
  "finalizers" "x == 'tidemark.dev/removal'"
  "what" "the marks of a Machine's removal"
) | nindent 2 }}
deletions:
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], operations: [DELETE], resources: [machines]}
  validations:
    - expression: "oldObject.metadata.?ownerReferences.orValue([]).exists(x, x.kind in ['MachineSet', 'MachinePool'])"
      message: Tidemark may delete only the Machines of a group, and none of a control plane.
created-groups:
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [machinedeployments]}
  validations:
    - expression: "'tidemark.dev/autoprovisioned-from' in (object == null ? oldObject : object).metadata.?annotations.orValue({})"
      message: Tidemark may create and delete only MachineDeployments that are marked as its own.
{{- end -}}
