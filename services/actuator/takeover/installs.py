"""What a Cluster Autoscaler's pod says of where it keeps its Lease and its status."""

import re
from typing import NamedTuple

import msgspec

from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.kube.objects import Object, Wire

_IMAGE = re.compile(r"(^|/)cluster-autoscaler(-a[mr][dm]64)?([:@]|$)")
_FLAG = re.compile(r"(?<!\S)--?([\w-]+)(?:(?:=|\s+(?!-))(\S*))?")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class _Container(Wire):
    """An item of a Pod's `spec.containers`."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Spec(Wire):
    """A Pod's `spec`."""

    containers: tuple[_Container, ...] = ()


class _ContainerStatus(Wire):
    """An item of a Pod's `status.containerStatuses`."""

    name: str = ""
    state: dict[str, object] = {}


class _Status(Wire):
    """A Pod's `status`."""

    phase: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()


class AutoscalerPod(Object):
    """A Pod with its command lines, which may be a Cluster Autoscaler's."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Install(NamedTuple):
    """A running Cluster Autoscaler. `lease` and `status_map` are "namespace/name"."""

    pod: str
    namespace: str
    lease: str
    status_map: str
    elects: bool


def install_of(pod: AutoscalerPod) -> Install | None:
    """None unless the pod runs a Cluster Autoscaler that is known to serve this cluster.

    One that is given a kubeconfig may serve another cluster. If it serves this one, it is found by
    its Lease and its status.
    """
    idle = {each.name for each in pod.status.container_statuses if "running" not in each.state}
    for container in pod.spec.containers if pod.status.phase == "Running" else ():
        if not _IMAGE.search(container.image) or container.name in idle:
            continue
        # A shell's script is one argument.
        line = " ".join([*container.command, *container.args])
        flags = {name.replace("_", "-"): text.strip("'\";") for name, text in _FLAG.findall(line)}
        if not (flags.get("kubeconfig") or flags.get("kubernetes")):
            return _install(pod, flags)
    return None


def _install(pod: AutoscalerPod, flags: dict[str, str]) -> Install:
    def name(text: str, otherwise: str) -> str:
        return text if _NAME.fullmatch(text) else otherwise  # Such as $(POD_NAMESPACE).

    namespace = name(flags.get("namespace", "kube-system"), pod.metadata.namespace)
    lease = flags.get("leader-elect-resource-name", flags.get("lease-resource-name", ""))
    return Install(
        pod.metadata.key,
        namespace,
        f"{namespace}/{name(lease, AUTOSCALER_LEASE)}",
        f"{namespace}/{name(flags.get('status-config-map-name', ''), AUTOSCALER_STATUS)}",
        elects=flags.get("leader-elect", "true").lower() not in ("false", "f", "0"),
    )
