"""The PodSecurity plugin: the standards `baseline` and `restricted`, which a namespace enforces."""

import re
from collections.abc import Iterator, Mapping

from services.forecast.plan.admission import Refused
from services.forecast.plan.specs import PlannedSpec, SecurityContext

ENFORCE = "pod-security.kubernetes.io/enforce"
_LATEST = 34
_CAPABILITIES = re.compile(
    "AUDIT_WRITE|CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|MKNOD|NET_BIND_SERVICE|SETFCAP|SETGID|"
    "SETPCAP|SETUID|SYS_CHROOT"
)
_SYSCTLS = re.compile(
    r"kernel\.shm_rmid_forced|net\.ipv4\.(ip_(local_port_range|unprivileged_port_start|"
    r"local_reserved_ports)|ping_group_range|tcp_(syncookies|fin_timeout|[rw]mem|"
    r"keepalive_(time|intvl|probes)))"
)
_SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")


def check_pod_security(spec: PlannedSpec, namespace_labels: Mapping[str, str]) -> None:
    if (level := namespace_labels.get(ENFORCE, "privileged")) == "privileged":
        return
    pinned = re.fullmatch(r"v1\.([0-9]{1,3})", namespace_labels.get(f"{ENFORCE}-version", ""))
    broken = _baseline(spec)
    if level != "baseline":
        broken |= _restricted(spec, int(pinned[1]) if pinned else _LATEST)
    if forbidden := [name for name, is_broken in broken.items() if is_broken]:
        raise Refused(
            f"its namespace enforces the Pod Security Standard {level}, "
            f"which forbids {', '.join(forbidden)}"
        )


def _baseline(spec: PlannedSpec) -> dict[str, bool]:
    contexts = [spec.security_context or SecurityContext(), *_of_containers(spec)]
    ports = [port for each in spec.all_containers for port in each.ports]
    profiles = (p for each in contexts for p in (each.seccomp_profile, each.app_armor_profile))
    selinux = (each.se_linux_options for each in contexts if each.se_linux_options)
    return {
        "host namespaces": spec.host_network or spec.host_pid or spec.host_ipc,
        "hostPath volumes": any(each.host_path for each in spec.volumes),
        "host ports": any(port.host_port for port in ports),
        "privileged containers": any(each.privileged for each in contexts),
        "host processes": any(
            c.windows_options and c.windows_options.host_process for c in contexts
        ),
        "added capabilities": not all(map(_CAPABILITIES.fullmatch, _added(spec))),
        "unconfined profiles": any(each and each.type == "Unconfined" for each in profiles),
        "procMount": any(each.proc_mount != "Default" for each in contexts),
        "unsafe sysctls": not all(_SYSCTLS.fullmatch(each.name) for each in contexts[0].sysctls),
        "SELinux options": any(o.user or o.role or o.type not in _SELINUX_TYPES for o in selinux),
    }


def _restricted(spec: PlannedSpec, minor: int) -> dict[str, bool]:
    pod, containers = spec.security_context or SecurityContext(), [*_of_containers(spec)]
    is_linux = minor < 25 or not (spec.os and spec.os.name == "windows")
    drops_all = all(each.capabilities and "ALL" in each.capabilities.drop for each in containers)
    non_root = [
        pod.run_as_non_root if c.run_as_non_root is None else c.run_as_non_root for c in containers
    ]
    escalates = any(each.allow_privilege_escalation for each in containers)
    has_seccomp = pod.seccomp_profile or all(each.seccomp_profile for each in containers)
    return {
        "volumes of other types than its own list": any(
            v.is_inline_disk
            or v.nfs
            or v.git_repo
            or v.flex_volume
            or v.azure_file
            or v.cephfs
            or v.fc
            for v in spec.volumes
        ),
        "running without runAsNonRoot": pod.run_as_non_root is False or not all(non_root),
        "runAsUser 0": minor >= 23 and any(each.run_as_user == 0 for each in (pod, *containers)),
        "privilege escalation": minor >= 8 and is_linux and escalates,
        "running without a seccompProfile": minor >= 19 and is_linux and not has_seccomp,
        "keeping capabilities": (
            minor >= 22 and is_linux and not (drops_all and _added(spec) <= {"NET_BIND_SERVICE"})
        ),
    }


def _of_containers(spec: PlannedSpec) -> Iterator[SecurityContext]:
    return (each.security_context or SecurityContext() for each in spec.all_containers)


def _added(spec: PlannedSpec) -> set[str]:
    return {name for c in _of_containers(spec) if c.capabilities for name in c.capabilities.add}
