"""How a pod says that it belongs to a gang."""

from events.gangs import GangApi, GangRef
from services.kube.objects import Meta
from services.kube.pod_specs import PodSpec

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_TASK = "volcano.sh/task-spec"
LONGEST_NAME = 253


def gang_of(meta: Meta, spec: PodSpec) -> GangRef | None:
    def ref(api: GangApi, name: str, *rest: str) -> GangRef:
        return GangRef(api, f"{api}:{meta.namespace}/{name[:LONGEST_NAME]}", *rest)

    if (group := spec.scheduling_group) and group.pod_group_name:
        return ref(GangApi.POD_GROUP, group.pod_group_name)
    if workload := spec.workload_ref:
        part = workload.pod_group, workload.pod_group_replica_key
        return ref(GangApi.WORKLOAD, workload.name, *part)
    if name := meta.annotations.get(VOLCANO_GROUP):
        return ref(GangApi.VOLCANO, name)
    if name := meta.labels.get(COSCHEDULING_LABEL):
        return ref(GangApi.COSCHEDULING, name)
    return None


def gang_task_of(meta: Meta) -> str:
    if VOLCANO_GROUP not in meta.annotations:
        return ""
    return (meta.annotations.get(VOLCANO_TASK) or meta.labels.get(VOLCANO_TASK, ""))[:LONGEST_NAME]
