"""Cluster Autoscalers that run, and whether one could act on Tidemark's groups."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.actuator.takeover.detection import OtherAutoscaler, find_other_autoscaler
from services.cli.doctor.findings import Finding, Level
from services.cli.flags.go_syntax import read_flags
from services.cli.flags.launch import Launch
from services.cli.flags.options import parse_name
from services.cli.flags.run import SWITCHES
from services.errors import SetupError
from services.kube.client import Denied, Kube
from services.kube.objects import PODS, Object, Wire
from services.switches import parse_switch

_IMAGE = re.compile(r"(^|/)cluster-autoscaler(-a[mr][dm]64)?([:@]|$)")


class _Container(Wire):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Spec(Wire):
    containers: tuple[_Container, ...] = ()


class _Pod(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Install(NamedTuple):
    namespace: str
    lease: str = AUTOSCALER_LEASE
    status_map: str = AUTOSCALER_STATUS
    elects: bool = True


async def check_autoscalers(
    launch: Launch, kube: Kube, groups: Collection[str], now: datetime
) -> list[Finding]:
    findings, pods = [], await _running(kube)
    # One that runs outside this cluster shows only in its Lease and its status.
    is_seen = any(each.namespace == launch.namespace for each in pods)
    for install in pods if is_seen else [*pods, Install(launch.namespace)]:
        other = OtherAutoscaler()
        try:
            other = await find_other_autoscaler(
                kube, install.namespace, now, install.status_map, install.lease
            )
        except Denied:
            message = (
                f"Cluster Autoscaler's Lease and status in {install.namespace} are unreadable."
            )
            findings.append(_say(Level.NOTE, message, "Run this as an administrator too."))
        if install in pods or other.is_live:
            name = pods.get(install) or other.holder or f"in {install.namespace}"
            findings += _judge(launch, f"Cluster Autoscaler {name}", install, other, groups)
    return findings


def _judge(
    launch: Launch, name: str, install: Install, other: OtherAutoscaler, groups: Collection[str]
) -> Iterator[Finding]:
    lease = f"{install.namespace}/{install.lease}"
    # One that reports without holding its Lease does not go by it.
    elects = install.elects and (bool(other.holder) or not other.is_reporting)
    if launch.shadow:
        yield _say(Level.OK, f"{name} runs, and a shadow only watches it.")
    elif elects and launch.lease == lease:
        message = f"{name} shares the Lease {lease}, so only one of the two acts."
        yield _say(Level.NOTE, message, "To hand over, scale it to zero.")
    else:
        yield _beside(name, other, groups)
        ours = (launch.namespace, launch.reports.status_map)
        if other.is_reporting and ours == (install.namespace, install.status_map):
            message = f"{name} writes the ConfigMap {install.status_map}, so Tidemark will not."
            yield _say(Level.WARNING, message, "Pass another --status-config-map-name.")


def _beside(name: str, other: OtherAutoscaler, groups: Collection[str]) -> Finding:
    apart = f"{name} does not share Tidemark's Lease"
    if other.groups is None:
        fix = "Make sure that it has none of Tidemark's."
        return _say(Level.WARNING, f"{apart}, and its groups cannot be told.", fix)
    if shared := [group for group in groups if group in other.groups]:
        fix = "Take each group from one of the two, or have both elect through one Lease."
        return _say(Level.ERROR, f"{apart}, and also sizes {', '.join(shared)}.", fix)
    message = f"{name} sizes other groups. Both will buy for a pod that fits groups of both."
    return _say(Level.NOTE, message, "Keep each pod to one side, by a node selector or a taint.")


def _say(level: Level, message: str, fix: str = "") -> Finding:
    return Finding("rivals", level, message, fix)


async def _running(kube: Kube) -> dict[Install, str]:
    """Each with the name of a pod."""
    found = {}
    for pod in await kube.list(PODS.path(), _Pod, {"fieldSelector": "status.phase=Running"}):
        for container in pod.spec.containers:
            if _IMAGE.search(container.image):
                found[_install_of(container, pod.metadata.namespace)] = pod.metadata.key
    return found


def _install_of(container: _Container, home: str) -> Install:
    """Flags that cannot be read, such as `--namespace=$(POD_NAMESPACE)`, must not hide it."""
    # A shell's script is one argument.
    words = " ".join([*container.command, *container.args]).split()
    with suppress(SetupError, ValueError):
        flags = dict(read_flags([each for each in words if each != "-c"], SWITCHES))
        namespace = flags.get("namespace", "kube-system")
        lease = flags.get("lease-resource-name", AUTOSCALER_LEASE)
        return Install(
            home if "$" in namespace else parse_name(namespace),
            parse_name(flags.get("leader-elect-resource-name", lease)),
            parse_name(flags.get("status-config-map-name", AUTOSCALER_STATUS)),
            parse_switch(flags.get("leader-elect", "true")),
        )
    return Install(home, elects=False)
