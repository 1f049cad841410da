"""Whether ProvisioningRequests can be served, and whether any wait for nobody."""

from collections.abc import Iterator
from contextlib import suppress

from services.common.findings import DoctorFinding, Level
from services.common.roles import Role
from services.common.run_options import RunOptions
from services.kube.access import FOLLOW, Permission
from services.kube.client import Denied, Kube
from services.kube.optional import PROVISIONING_REQUESTS

FLAG = "--enable-provisioning-requests"


def request_needs(options: RunOptions) -> Iterator[Permission]:
    if not options.settings.enable_provisioning_requests:
        return
    resource, chart_value = str(PROVISIONING_REQUESTS), f"extraArgs.{FLAG.removeprefix('--')}"
    why = "", Level.ERROR, "to serve ProvisioningRequests", chart_value
    if Role.WATCHER in options.roles:
        yield Permission(FOLLOW, resource, *why)
        yield Permission(FOLLOW, "podtemplates", *why)
    if options.acts:
        yield Permission("get", resource, *why)
        yield Permission("patch", f"{resource}/status", *why)


async def check_requests(options: RunOptions, kube: Kube) -> list[DoctorFinding]:
    version = await PROVISIONING_REQUESTS.served_version(kube)
    if options.settings.enable_provisioning_requests:
        if version:
            return [DoctorFinding("requests", Level.OK, f"ProvisioningRequests are at {version}.")]
        message = f"{FLAG} is set, and the cluster does not serve {PROVISIONING_REQUESTS}."
        fix = "Install that CRD. Tidemark needs no restart, but Kueue does."
        return [DoctorFinding("requests", Level.WARNING, message, fix)]
    if not version:
        return []
    level, what = Level.NOTE, "the ProvisioningRequest CRD"
    with suppress(Denied):
        if (await kube.page(PROVISIONING_REQUESTS.at(version).path())).items:
            level, what = Level.WARNING, "ProvisioningRequests"
    message = f"The cluster has {what}, and Tidemark would answer no request."
    return [DoctorFinding("requests", level, message, f"If it should, set {FLAG}.")]
