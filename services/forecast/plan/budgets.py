"""The status that the disruption controller would give a PodDisruptionBudget."""

import re
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from events.observations import BudgetsChanged
from services.forecast.plan.dump import Dump
from services.forecast.plan.files import Json
from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.specs import PlannedPod
from services.kube.client import Kube, decode
from services.kube.objects import BUDGETS, Object, Wire
from services.kube.pods import WireBudget, budget_fact
from services.kube.selectors import LabelSelector, label_selector
from services.scheduling.matching import matches

_WITHOUT_SCALE = ("Job", "DaemonSet")


class _Spec(Wire):
    """A PodDisruptionBudget's `spec`."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Budget(Object):
    """A PodDisruptionBudget."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


async def update_budgets(
    observed: Observed, kube: Kube, dump: Dump, pods: list[PlannedPod], stopped: list[PlannedPod]
) -> None:
    """A status is worked out if a manifest changes the budget, or stops one of its pods."""
    written = {item.key for item in dump.of(BUDGETS) if item.is_manifest}
    if not (written or stopped):
        return
    staying, going = _by_namespace(pods), _by_namespace(stopped)

    def update(raw: msgspec.Raw) -> None:
        budget = decode(raw, _Budget)
        meta, selector = budget.metadata, label_selector(budget.spec.selector)

        def selected(among: list[PlannedPod]) -> list[PlannedPod]:
            return [pod for pod in among if matches(selector, pod.metadata.labels)]

        if meta.key in written or selected(going[meta.namespace]):
            status = _status(budget.spec, selected(staying[meta.namespace]))
            body = decode(raw, dict) | {"status": status | {"observedGeneration": meta.generation}}
            observed.put(BudgetsChanged, budget_fact(msgspec.convert(body, WireBudget)))

    await listed(observed, kube, BUDGETS.path(), update)


def _status(spec: _Spec, pods: list[PlannedPod]) -> Json:
    healthy = sum(map(_is_healthy, pods))
    owners = [o.kind for pod in pods for o in pod.metadata.owner_references if o.controller]
    if isinstance(spec.min_available, int) and spec.max_unavailable is None:
        expected, desired = len(pods), spec.min_available
    elif any(kind in _WITHOUT_SCALE for kind in owners):
        expected = desired = 0
    elif spec.max_unavailable is not None:
        expected = sum(_has_controller(pod) for pod in pods if not pod.metadata.deletion_timestamp)
        desired = max(0, expected - _share(spec.max_unavailable, expected))
    elif spec.min_available is not None:
        expected = sum(_has_controller(pod) for pod in pods if not pod.metadata.deletion_timestamp)
        desired = _share(spec.min_available, expected)
    else:
        expected = desired = 0
    return {
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": max(0, healthy - desired) if expected else 0,
    }


def _share(amount: int | str, total: int) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch("[0-9]{1,3}%", amount):
        raise ValueError(f"{amount[:20]!r} is neither a number nor a percentage such as 25%")
    return -(-int(amount[:-1]) * total // 100)


def _has_controller(pod: PlannedPod) -> bool:
    return any(owner.controller for owner in pod.metadata.owner_references)


def _is_healthy(pod: PlannedPod) -> bool:
    is_unready = any(c.type == "Ready" and c.status != "True" for c in pod.status.conditions)
    return bool(pod.spec.node_name) and not (is_unready or pod.metadata.deletion_timestamp)


def _by_namespace(pods: Iterable[PlannedPod]) -> defaultdict[str, list[PlannedPod]]:
    found: defaultdict[str, list[PlannedPod]] = defaultdict(list)
    for pod in pods:
        found[pod.metadata.namespace].append(pod)
    return found
