"""The pods that the scheduler has found no node for, and that a node could help."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from events.cluster import Pod, PodPhase
from events.pod_roles import is_expendable
from events.reasons import PodsExpected
from events.shapes import Shape
from events.verdicts import Unplaceable
from services.cluster.state import Census
from services.common.clock import LONG_AGO
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Wants
from services.scheduling.volumes import storage_of

REFUSALS_OF_A_BURST = 10


class Demand:
    def __init__(self, census: Census, expected: Sequence[Expected] = ()) -> None:
        self._census = census
        self.pods: dict[Kind, list[Pod]] = {}
        self.hopeless: list[Unplaceable] = []
        """Those for which no group is even considered."""
        pending: dict[Kind, list[Pod]] = {}
        for pod in homeless(census.state.pods_on[""].values()):
            pending.setdefault(census.snapshot.kind_of(census.state, pod), []).append(pod)
        for kind, pods in pending.items():
            if kind.moves and not is_expendable(kind.shape, census.state.settings):
                self._admit(kind, pods)
        self.expected: dict[Kind, list[PodsExpected]] = {}
        for each in expected:
            self._expect(*each)

    @property
    def wants(self) -> Wants:
        wants = {kind: len(pods) for kind, pods in self.pods.items()}
        for kind, reasons in self.expected.items():
            wants[kind] = wants.get(kind, 0) + sum(reason.pods for reason in reasons)
        return wants

    @cached_property
    def with_displaced(self) -> dict[Kind, list[Pod]]:
        """Also the pods that are expected, and those that still run on a node which is to go."""
        state, snapshot = self._census.state, self._census.snapshot
        pods = {kind: list(pending) for kind, pending in self.pods.items()}
        for kind, reasons in self.expected.items():
            unborn = Pod("", kind.name, LONG_AGO)
            pods.setdefault(kind, []).extend([unborn] * sum(reason.pods for reason in reasons))
        for node in self._census.vacated:
            for pod in state.pods_on[node].values():
                kind = snapshot.kind_of(state, pod)
                can_move = kind.moves and not (kind.shape.unmodelled or kind.storage.unavailable)
                if can_move and kind in snapshot.sites[node].kinds:
                    pods.setdefault(kind, []).append(pod)
        return pods

    def _admit(self, kind: Kind, pods: list[Pod]) -> None:
        if kind.shape.unmodelled:
            need = kind.shape.unmodelled[0]
            self.hopeless += [Unplaceable(each, unmodelled=need) for each in subjects(pods)]
        elif claim := kind.storage.unavailable:
            self.hopeless += [Unplaceable(each, volume_claim=claim) for each in subjects(pods)]
        elif ripe := [pod for pod in pods if self._is_old(pod, kind) and self._has_claims(pod)]:
            self.pods[kind] = ripe

    def _expect(
        self, reason: PodsExpected, shape: Shape, name: str, claims: tuple[str, ...]
    ) -> None:
        state, catalog = self._census.state, self._census.snapshot.catalog
        storage = storage_of(state, claims)
        is_hopeless = shape.unmodelled or storage.unavailable
        if reason.pods > 0 and not (is_hopeless or is_expendable(shape, state.settings)):
            self.expected.setdefault(catalog.kind(name, shape, storage), []).append(reason)

    def _is_old(self, pod: Pod, kind: Kind) -> bool:
        delay = self._census.state.settings.new_pod_scale_up_delay
        delay = max(delay, kind.shape.scale_up_delay or delay)
        return not (delay and self._census.clock.within(delay, pod.created))

    def _has_claims(self, pod: Pod) -> bool:
        """A claim that only one pod may use at a time is not to be had while another does."""
        for name in pod.volume_claims:
            if self._census.state.volume_claims[name].exclusive and name in self._claims_in_use:
                self.hopeless.append(Unplaceable(pod.name, volume_claim=name))
                return False
        return True

    @cached_property
    def _claims_in_use(self) -> set[str]:
        state = self._census.state
        nodes = self._census.snapshot.with_volumes
        pods = (pod for node in nodes for pod in state.pods_on[node].values())
        return {name for pod in pods for name in pod.volume_claims}


def homeless(unbound: Collection[Pod]) -> list[Pod]:
    """The scheduler refuses a burst pod by pod, which takes it seconds that need not be lost.

    Once it has refused one pod, that pod's twins count. Once it has refused many, its queue does.
    """
    refused = [pod.shape for pod in unbound if pod.phase is PodPhase.UNSCHEDULABLE]
    shapes, is_burst = set(refused), len(refused) >= REFUSALS_OF_A_BURST

    def is_next(pod: Pod) -> bool:
        is_queued = pod.phase is PodPhase.WAITING and not pod.volume_claims
        return is_queued and (is_burst or pod.shape in shapes)

    return [pod for pod in unbound if pod.phase is PodPhase.UNSCHEDULABLE or is_next(pod)]


def subjects(pods: list[Pod]) -> list[str]:
    """The names under which verdicts on these pods are logged."""
    return list(dict.fromkeys(pod.name if pod.volume_claims else pod.shape for pod in pods))


class Expected(NamedTuple):
    reason: PodsExpected
    """Says how many, and for what."""
    shape: Shape
    name: str
    """Of the shape, as logged: a redacted log hides names, and would hash differently."""
    volume_claims: tuple[str, ...] = ()
