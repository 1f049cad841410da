"""Checks the APIs that only some clusters have: whether each is served, and may be used."""

from services.common.findings import DoctorFinding, Level
from services.common.roles import Role
from services.common.run_options import RunOptions
from services.kube.access import FOLLOW, Permission, check_permissions
from services.kube.client import Kube
from services.kube.optional import CAPACITY_BUFFERS, CAPACITY_QUOTAS
from services.watcher.optional_sources import GANG_RESOURCES


async def check_optional_apis(options: RunOptions, kube: Kube) -> list[DoctorFinding]:
    needs = [
        Permission(FOLLOW, str(resource), "", Level.WARNING, "to buy for a gang whole")
        for resource in GANG_RESOURCES.values()
        if Role.WATCHER in options.roles and await resource.served_version(kube)
    ]
    findings = await check_permissions(kube, needs, "the gang APIs")
    return findings + await _check_capacity_apis(options, kube)


async def _check_capacity_apis(options: RunOptions, kube: Kube) -> list[DoctorFinding]:
    settings, findings, needs = options.settings, [], []
    watches = Role.WATCHER in options.roles
    wanted = (
        (CAPACITY_BUFFERS, settings.reads_buffers),
        (CAPACITY_QUOTAS, settings.capacity_quotas_enabled),
    )
    for resource in (resource for resource, is_on in wanted if is_on):
        if not await resource.served_version(kube):
            message = f"The cluster does not serve {resource}, so its flag does nothing yet."
            fix = "Install that CRD from Cluster Autoscaler's release. Tidemark needs no restart."
            findings.append(DoctorFinding("capacity", Level.WARNING, message, fix))
        needs += [Permission(FOLLOW, str(resource))] * watches
        if options.acts:
            why = "", Level.WARNING, "to write the status"
            needs += [
                Permission("get", str(resource), *why),
                Permission("patch", f"{resource}/status", *why),
            ]
    if settings.reads_buffers and watches:
        needs.append(Permission("get", "podtemplates", purpose="to size a buffer"))
    if settings.capacity_buffer_controller_enabled and watches:
        needs.append(Permission("list", "resourcequotas", purpose="to size a buffer"))
    elif settings.capacity_buffer_pod_injection_enabled and watches:
        message = "A CapacityBuffer holds room only once another controller has made it ready."
        fix = "Unless there is one, set --capacity-buffer-controller-enabled too."
        findings.append(DoctorFinding("capacity", Level.NOTE, message, fix))
    return findings + await check_permissions(kube, needs, "the capacity APIs")
