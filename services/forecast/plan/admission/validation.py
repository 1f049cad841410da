"""The API server's validation of a pod: the rules on what it takes, and where it may run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.resources import amounts, of_containers, shown
from services.forecast.plan.specs import PlannedPod, PlannedSpec, PlannedToleration
from services.kube.pod_specs import Affinity, AffinityTerm, Resources, SpreadConstraint
from services.kube.selectors import Expression, LabelSelector

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9]+(-+[a-z0-9]+|\.[a-z0-9]+)*")
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}", re.ASCII)
_LABEL_VALUE = re.compile(f"({_WORD})?", re.ASCII)
_DIVISIBLE = ("cpu", "memory", "ephemeral-storage")
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


def refuse_any(faults: Iterable[str]) -> None:
    for fault in faults:
        raise Refused(fault[:300])


def pod_faults(pod: PlannedPod, other_volumes: Iterable[str] = ()) -> Iterator[str]:
    """`other_volumes` are those that a controller adds to a template."""
    spec = pod.spec
    yield from _label_faults(pod.metadata.labels)
    yield from _label_faults(spec.node_selector)
    yield from _container_faults(spec, {*other_volumes, *(each.name for each in spec.volumes)})
    yield from _repeats("volume", (each.name for each in spec.volumes))
    yield from _port_faults(spec)
    yield from size_faults(spec)
    for toleration in spec.tolerations:
        yield from _toleration_faults(toleration)
    yield from _affinity_faults(spec.affinity or Affinity())
    spread = spec.topology_spread_constraints
    yield from _repeats("spread over", (f"{c.topology_key} {c.when_unsatisfiable}" for c in spread))
    for constraint in spread:
        yield from _spread_faults(constraint)


def size_faults(spec: PlannedSpec) -> Iterator[str]:
    for each in spec.all_containers:
        yield from _resource_faults(f"container {each.name}", each.stated)
    if not spec.resources:
        return
    yield from _resource_faults("the pod", spec.resources)
    asked, most = amounts(spec.resources.requests), amounts(spec.resources.limits)
    for name in asked | most:
        if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
            yield f"only a container can ask for {name}"
    for name, amount in of_containers(spec, "requests").items():
        if amount > asked.get(name, amount):
            yield f"its containers request more {name} than the pod does"
    for each in spec.containers:
        for name, amount in amounts(each.stated.limits).items():
            if amount > most.get(name, amount):
                yield f"container {each.name} has a higher {name} limit than the pod"


def selector_faults(selector: LabelSelector) -> Iterator[str]:
    yield from _label_faults(selector.match_labels)
    for expression in selector.match_expressions:
        yield from _expression_faults(expression, compares=False)


def _resource_faults(subject: str, resources: Resources) -> Iterator[str]:
    asked, most = amounts(resources.requests), amounts(resources.limits)
    for name, amount in (most | asked).items():
        if amount < 0:
            raise ValueError(f"it requests less than no {name[:70]}")
        is_pages = name.startswith("hugepages-")
        if name in _DIVISIBLE or "kubernetes.io/" in name:
            if amount > most.get(name, amount):
                limit = shown(most[name])
                yield f"{subject} requests {shown(amount)} {name}, over its limit of {limit}"
        elif not (is_pages or "/" in name):
            yield f"{name!r} is no resource; a device's name has a domain, as in nvidia.com/gpu"
        elif amount != most.get(name):
            yield f"{subject} needs a limit of {name} that equals its request"
        elif amount % 1000:
            yield f"{subject} must ask for a whole number of {name}"
        elif is_pages and not (most | asked).keys() & {"cpu", "memory"}:
            yield f"{subject} must ask for cpu or memory beside {name}"


def _container_faults(spec: PlannedSpec, volumes: set[str]) -> Iterator[str]:
    if not spec.containers:
        yield "it has no containers"
    yield from _repeats("container", (each.name for each in spec.all_containers))
    for each in spec.all_containers:
        if not DNS_LABEL.fullmatch(each.name):
            yield f"{each.name!r} is no name for a container; use a-z, 0-9 and -"
        if not each.image:
            yield f"container {each.name} has no image"
        for mount in each.volume_mounts:
            if mount.name not in volumes:
                yield f"container {each.name} mounts {mount.name}, which is not among its volumes"


def _port_faults(spec: PlannedSpec) -> Iterator[str]:
    for port in (port for each in spec.all_containers for port in each.ports):
        if not (0 < port.container_port < 2**16 and 0 <= port.host_port < 2**16):
            yield "each port must have a containerPort, from 1 to 65535"
        if port.protocol not in ("TCP", "UDP", "SCTP"):
            yield f"the protocol {port.protocol!r} is not TCP, UDP or SCTP"
    ports = [port for each in spec.containers for port in each.ports]
    if spec.host_network and any(p.host_port not in (0, p.container_port) for p in ports):
        yield "with hostNetwork, each hostPort must equal its containerPort"
    taken = (f"{p.host_ip}:{p.host_port}/{p.protocol}" for p in ports if p.host_port)
    yield from _repeats("hostPort", taken)


def _toleration_faults(it: PlannedToleration) -> Iterator[str]:
    if it.operator not in ("", "Equal", "Exists"):
        yield f"a toleration's operator is {it.operator!r}; write Equal or Exists"
    if it.effect not in _EFFECTS:
        yield f"a toleration's effect is {it.effect!r}; write one of {', '.join(_EFFECTS[1:])}"
    if it.value if it.operator == "Exists" else not it.key:
        yield "a toleration must have a key, or else the operator Exists, which takes no value"
    if it.toleration_seconds is not None and it.effect != "NoExecute":
        yield "only a toleration of NoExecute may have tolerationSeconds"
    yield from _label_faults({it.key: it.value} if it.key else {})


def _affinity_faults(affinity: Affinity) -> Iterator[str]:
    if required := affinity.node_affinity and affinity.node_affinity.required:
        if not required.node_selector_terms:
            yield "its required node affinity has no nodeSelectorTerms"
        for node_term in required.node_selector_terms or ():
            for expression in node_term.match_expressions:
                yield from _expression_faults(expression, compares=True)
    for rule in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        for term in rule.required:
            yield from _topology_faults(term)


def _spread_faults(it: SpreadConstraint) -> Iterator[str]:
    yield from _topology_faults(it)
    if it.max_skew < 1:
        yield "maxSkew must be at least 1"
    if it.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
        yield "whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway"
    if it.min_domains is not None and (
        it.min_domains < 1 or it.when_unsatisfiable != "DoNotSchedule"
    ):
        yield "minDomains must be at least 1, and needs DoNotSchedule"


def _topology_faults(rule: AffinityTerm | SpreadConstraint) -> Iterator[str]:
    if not rule.topology_key:
        yield "an affinity or spread rule has no topologyKey"
    if rule.label_selector:
        yield from selector_faults(rule.label_selector)
    elif rule.match_label_keys:
        yield "matchLabelKeys needs a labelSelector"


def _expression_faults(it: Expression, *, compares: bool) -> Iterator[str]:
    values = len(it.values or ())
    is_right = {
        "In": values > 0,
        "NotIn": values > 0,
        "Exists": not values,
        "DoesNotExist": not values,
    }
    is_right |= dict.fromkeys(("Gt", "Lt") if compares else (), values == 1)
    if not is_right.get(it.operator):
        yield f"a selector cannot test {it.key} by {it.operator!r} with {values} values"


def _label_faults(labels: Mapping[str, str]) -> Iterator[str]:
    for key, value in labels.items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            yield f"{key}={value} is no label; use up to 63 letters, digits, -, _ and dots"


def _repeats(what: str, names: Iterable[str]) -> Iterator[str]:
    if len(listed := list(names)) > 1:
        yield from (f"it has {what} {name} twice" for name, n in Counter(listed).items() if n > 1)
