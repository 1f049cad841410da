"""The optional APIs that the watcher follows, and when the cluster has a use for each."""

from functools import partial

from events.gangs import GangApi
from events.observations import (
    CapacityBuffersChanged,
    CapacityQuotasChanged,
    NodeCapacitiesChanged,
    PodGroupsChanged,
)
from events.provisioning_requests import (
    REQUESTS_API,
    TEMPLATES_API,
    PodTemplatesChanged,
    ProvisioningRequestsChanged,
)
from events.state import State
from services.kube.optional import (
    CAPACITY_BUFFERS,
    CAPACITY_QUOTAS,
    POD_TEMPLATES,
    PROVISIONING_REQUESTS,
    OptionalResource,
)
from services.watcher.device_sources import DEVICE_APIS
from services.watcher.optional import OptionalSource, Reader, TrackedReader

GANG_RESOURCES = {
    GangApi.POD_GROUP: OptionalResource("scheduling.k8s.io", "podgroups", ("v1beta1", "v1alpha2")),
    GangApi.WORKLOAD: OptionalResource("scheduling.k8s.io", "workloads", ("v1alpha1",)),
    GangApi.COSCHEDULING: OptionalResource("scheduling.x-k8s.io", "podgroups", ("v1alpha1",)),
    GangApi.VOLCANO: OptionalResource("scheduling.volcano.sh", "podgroups", ("v1beta1",)),
}


def _gang_source(api: GangApi) -> OptionalSource:
    def reader() -> Reader:
        from services.kube.gangs import WirePodGroup, pod_group_fact

        return Reader(WirePodGroup, partial(pod_group_fact, api))

    def is_needed(state: State) -> bool:
        gangs = (named.shape.gang for named in state.shapes.values())
        return any(gang.api is api for gang in gangs if gang)

    resource = GANG_RESOURCES[api]
    return OptionalSource(
        api.value, PodGroupsChanged, resource, reader, is_needed, f"{api}:", is_awaited=True
    )


def _buffers() -> TrackedReader:
    from services.kube.capacity import WireBuffer
    from services.watcher.buffers import BufferTracker

    return TrackedReader(WireBuffer, BufferTracker)


def _quotas() -> Reader:
    from services.kube.capacity import WireQuota, quota_fact

    return Reader(WireQuota, quota_fact)


def _node_capacities() -> Reader:
    from services.kube.capacity import WireNodeCapacity, node_capacity_fact

    return Reader(WireNodeCapacity, node_capacity_fact)


def _serves_requests(state: State) -> bool:
    return state.settings.enable_provisioning_requests


def _pod_templates() -> Reader:
    from services.kube.pod_templates import WirePodTemplate, pod_template_fact

    return Reader(WirePodTemplate, pod_template_fact)


def _requests() -> Reader:
    from services.kube import provisioning_requests as requests

    return Reader(requests.WireProvisioningRequest, requests.provisioning_request_fact)


OPTIONAL_SOURCES: tuple[OptionalSource, ...] = (
    OptionalSource(
        TEMPLATES_API, PodTemplatesChanged, POD_TEMPLATES, _pod_templates, _serves_requests
    ),
    OptionalSource(
        REQUESTS_API,
        ProvisioningRequestsChanged,
        PROVISIONING_REQUESTS,
        _requests,
        _serves_requests,
    ),
    *map(_gang_source, GangApi),
    OptionalSource(
        "capacity_buffers",
        CapacityBuffersChanged,
        CAPACITY_BUFFERS,
        _buffers,
        lambda state: state.settings.reads_buffers,
    ),
    OptionalSource(
        "capacity_quotas",
        CapacityQuotasChanged,
        CAPACITY_QUOTAS,
        _quotas,
        lambda state: state.settings.capacity_quotas_enabled,
    ),
    OptionalSource(
        "node_capacities",
        NodeCapacitiesChanged,
        OptionalResource("", "nodes", ("v1",)),
        _node_capacities,
        lambda state: bool(state.capacity_quotas),
    ),
    *DEVICE_APIS,
)
