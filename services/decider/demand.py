"""The pods that need room, and that a new node could help."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from events.cluster import Maintenance, Pod, PodPhase
from events.gangs import GangRef
from events.intents import ClaimKind
from events.pod_roles import is_expendable
from events.reasons import PodsExpected
from events.shapes import Shape, Unmodelled
from events.state import State
from events.verdicts import Unplaceable
from services.cluster.device_pools import device_api_status, knows_devices
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.requests import awaits_request
from services.cluster.state import ClusterState
from services.common.clock import LONG_AGO
from services.decider.backlog import Backlog, by_shape, subjects
from services.decider.gangs import Gang, PendingGangs
from services.decider.likeness import Likeness
from services.decider.steps import USUAL, StepBudget
from services.disruption.surge import next_to_replace
from services.scheduling.match_counts import has_many_rules
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.volumes import storage_of

REFUSALS_OF_A_BURST = 10
"""Once this many pods are unschedulable, all pods in the scheduler's queue count as pending."""
TO_PUBLISH = timedelta(minutes=2)
"""How long a storage driver gets to publish a new node's capacity."""


class ExpectedPods(NamedTuple):
    """Pods that do not exist yet, such as those of a workload that is waking."""

    reason: PodsExpected
    """Says how many pods, and for which workload."""
    shape: Shape
    name: str
    """The shape's name as logged. In a redacted log the shape would hash to another name."""
    volume_claims: tuple[str, ...] = ()


class Demand:
    """The pods that need room: pending ones, expected ones, and those on nodes that will go."""

    def __init__(
        self,
        cluster: ClusterState,
        expected: Sequence[ExpectedPods] = (),
        budget: StepBudget = USUAL,
        evacuated: Sequence[str] = (),
    ) -> None:
        """`evacuated` are the nodes that an order will drain as soon as their pods have room."""
        drained = (n.name for n in cluster.marked_nodes if Maintenance.DRAINING in n.maintenance)
        self.vacated = [] if cluster.state.orders.grow_only else [*evacuated, *drained]
        """Those nodes, and the ones that an administrator is draining."""
        self._cluster, settings = cluster, cluster.state.settings
        self._delay, self._has_claims = (
            settings.new_pod_scale_up_delay,
            bool(cluster.state.volume_claims),
        )
        self.pods: dict[PodClass, list[Pod]] = {}
        """The pending pods that there are steps for. Like pods are under the first one's class."""
        self.unplaceable: list[Unplaceable] = []
        """The pending pods for which no group is even considered."""
        pending: dict[PodClass, list[Pod]] = {}
        state, class_of, arriving = cluster.state, cluster.snapshot.class_of, self._arriving
        for pod in (*pending_pods(state), *nominated_in_vain(cluster)):
            pending.setdefault(class_of(state, pod, None, arriving), []).append(pod)
        for pod_class, pods in pending.items():
            if pod_class.reschedulable and not is_expendable(pod_class.shape, settings):
                self._admit(pod_class, pods)
        self.expected: dict[PodClass, list[PodsExpected]] = {}
        for each in expected:
            self._expect(*each)
        self._set_aside_too_broad()
        gangs = PendingGangs(cluster, self.pods)
        self.gangs: dict[GangRef | None, Gang] = gangs.gangs
        self._pending_classes = list(self.pods)
        self.budget = budget
        self.backlog = Backlog(
            cluster, self._merged() if len(self.pods) > 1 else self.pods, budget, self.gangs
        )
        self.pods = self.backlog.taken
        self._set_aside_device_faults()
        gangs.take_out_incomplete(self.pods)
        self.unplaceable += gangs.unplaceable

    def give_up(self, gangs: Collection[Gang]) -> None:
        """These gangs cannot get all their nodes, so their pods keep none from being removed."""
        if refs := {gang.ref for gang in gangs}:
            self.pods = {c: pods for c, pods in self.pods.items() if c.shape.gang not in refs}

    @cached_property
    def likeness(self) -> Likeness:
        daemons = (each.shape for each in self._cluster.state.daemon_sets.values())
        unplaced = (each.shape for each in (*self._pending_classes, *self.expected))
        return Likeness(self._cluster.snapshot, (*unplaced, *daemons))

    @property
    def pod_counts(self) -> PodCounts:
        pod_counts = {pod_class: len(pods) for pod_class, pods in self.pods.items()}
        for pod_class, reasons in self.expected.items():
            pod_counts[pod_class] = pod_counts.get(pod_class, 0) + sum(r.pods for r in reasons)
        return pod_counts

    @cached_property
    def with_displaced(self) -> dict[PodClass, list[Pod]]:
        """The pending pods, the expected ones, and those that still run on `unavailable_nodes`."""
        state, snapshot = self._cluster.state, self._cluster.snapshot
        pods = {pod_class: list(pending) for pod_class, pending in self.pods.items()}
        for pod_class, reasons in self.expected.items():
            count = sum(reason.pods for reason in reasons)
            placeholders = (Pod("", pod_class.name, LONG_AGO) for _ in range(count))
            pods.setdefault(pod_class, []).extend(placeholders)
        for node in self.unavailable_nodes:
            for pod in state.pods_on[node].values():
                pod_class = snapshot.class_of(state, pod)
                is_stuck = pod_class.shape.unmodelled or pod_class.storage.unavailable
                can_move = pod_class.reschedulable and not is_stuck
                is_counted = pod_class in snapshot.node_infos[node].pod_counts and snapshot.counts(
                    pod
                )
                if can_move and is_counted:
                    replacement = snapshot.replacement_of(state, pod, pod_class, self._arriving)
                    pods.setdefault(replacement, []).append(pod)
        return pods

    @cached_property
    def by_shape(self) -> dict[str, list[tuple[PodClass, Pod]]]:
        """`with_displaced`, under the names by which the log knows its pods."""
        return by_shape(self.with_displaced)

    @cached_property
    def unavailable_nodes(self) -> list[str]:
        """The nodes that demand cannot count on. Their pods need room like any others."""
        nodes: list[str] = []
        for group in self._cluster.groups:
            nodes += group.departing
            nodes += () if self._cluster.state.orders.grow_only else group.interrupted
            nodes += [node.name for _, node in (*group.starting, *self._to_be_replaced(group))]
        return list(dict.fromkeys((*nodes, *self.vacated)))

    @cached_property
    def _arriving(self) -> tuple[str, ...]:
        """The nodes so new that a storage driver may have yet to publish their capacity."""
        state, clock = self._cluster.state, self._cluster.clock
        return tuple(
            name
            for name, life in (state.node_lives.items() if state.capacity_drivers else ())
            if life.birth_taints is not None and clock.within(TO_PUBLISH, life.readiness_since)
        )

    def _to_be_replaced(self, group: GroupState) -> list[MachineWithNode]:
        """One outdated node for each surge node: pods that land on the surge never pend."""
        for_pods = group.intent.claimed_by(ClaimKind.MOVE, ClaimKind.REQUEST, ClaimKind.ORDER)
        if (surge := group.claimed_machines - for_pods) <= 0:
            return []
        return list(islice(next_to_replace(self._cluster, group), surge))

    def _set_aside_too_broad(self) -> None:
        if suspects := [each for each in self.pods if has_many_rules(each.shape)]:
            simulation = Simulation(self._cluster.state, self._cluster.snapshot, list(self.pods))
            need = Unmodelled.TOO_BROAD_POD_RULES
            for pod_class in filter(simulation.inter_pod.is_too_broad, suspects):
                names = subjects(self.pods.pop(pod_class))
                self.unplaceable += [Unplaceable(each, unmodelled=need) for each in names]

    def _set_aside_device_faults(self) -> None:
        """This tries selectors on every node, so it is done only for the pods that are taken."""
        for pod_class in [each for each in self.pods if each.claims]:
            if why := self._cluster.snapshot.device_fault(pod_class):
                if gang := self.gangs.get(pod_class.shape.gang):
                    gang.members[pod_class.shape.gang_task] -= len(self.pods[pod_class])
                names = subjects(self.pods.pop(pod_class))
                self.unplaceable += [Unplaceable(each, devices=why) for each in names]

    def _merged(self) -> dict[PodClass, list[Pod]]:
        merged: dict[object, tuple[PodClass, list[Pod]]] = {}
        key_of = self.likeness.key
        for pod_class, pods in self.pods.items():
            key = key_of(pod_class.name, pod_class.shape), pod_class.storage, pod_class.claims
            merged.setdefault(key, (pod_class, []))[1].extend(pods)
        return dict(merged.values())

    def _admit(self, pod_class: PodClass, pods: list[Pod]) -> None:
        if pod_class.shape.provisioning_request:
            state, clock = self._cluster.state, self._cluster.clock
            if not (pods := [pod for pod in pods if not awaits_request(state, pod, clock)]):
                return
        if pod_class.shape.unmodelled:
            need = pod_class.shape.unmodelled[0]
            self.unplaceable += [Unplaceable(each, unmodelled=need) for each in subjects(pods)]
        elif pod_class.claims and not knows_devices(self._cluster.state):
            # Until the watcher has looked, there is nothing to say of these pods.
            if device_api_status(self._cluster.state):
                need = Unmodelled.DEVICE_CLAIM
                self.unplaceable += [Unplaceable(each, unmodelled=need) for each in subjects(pods)]
        elif claim := pod_class.storage.unavailable:
            self.unplaceable += [Unplaceable(each, volume_claim=claim) for each in subjects(pods)]
        elif not (pod_class.shape.scale_up_delay or self._delay or self._has_claims):
            self.pods[pod_class] = pods
        elif eligible := [pod for pod in pods if self._is_eligible(pod, pod_class)]:
            self.pods[pod_class] = eligible

    def _expect(
        self, reason: PodsExpected, shape: Shape, name: str, claims: tuple[str, ...]
    ) -> None:
        state, classes = self._cluster.state, self._cluster.snapshot.classes
        storage = storage_of(state, claims, self._cluster.snapshot.pools, arriving=self._arriving)
        is_unplaceable = shape.unmodelled or storage.unavailable
        if reason.pods > 0 and not (is_unplaceable or is_expendable(shape, state.settings)):
            self.expected.setdefault(classes.pod_class(name, shape, storage), []).append(reason)

    def _is_eligible(self, pod: Pod, pod_class: PodClass) -> bool:
        delay = max(self._delay, pod_class.shape.scale_up_delay or self._delay)
        if delay and self._cluster.clock.within(delay, pod.created):
            return False
        # No new node helps a pod whose ReadWriteOncePod claim another pod is using.
        for name in pod.volume_claims:
            if self._cluster.state.volume_claims[name].exclusive and name in self._claims_in_use:
                self.unplaceable.append(Unplaceable(pod.name, volume_claim=name))
                return False
        return True

    @cached_property
    def _claims_in_use(self) -> set[str]:
        state = self._cluster.state
        nodes = self._cluster.snapshot.with_volumes
        pods = (pod for node in nodes for pod in state.pods_on[node].values())
        bound = (pod for pod in pods if self._cluster.snapshot.counts(pod))
        return {name for pod in bound for name in pod.volume_claims}


def pending_pods(state: State) -> list[Pod]:
    """The unschedulable pods, and the queued pods that the scheduler is about to find so too.

    The scheduler takes seconds to work through a burst. So once one pod is unschedulable, the
    queued pods of its shape count. Once many are, the whole queue does. So do all queued members of
    a gang that has an unschedulable one.
    """
    unbound = state.pods_on[""].values()
    refused = [pod.shape for pod in unbound if pod.phase is PodPhase.UNSCHEDULABLE]
    shapes, is_burst = set(refused), len(refused) >= REFUSALS_OF_A_BURST
    gangs = {state.shapes[name].shape.gang for name in shapes} - {None}

    def is_next(pod: Pod) -> bool:
        if pod.phase is not PodPhase.WAITING:
            return False
        if gangs and state.shape_of(pod).gang in gangs:
            return True
        return not pod.volume_claims and (is_burst or pod.shape in shapes)

    return [pod for pod in unbound if pod.phase is PodPhase.UNSCHEDULABLE or is_next(pod)]


def nominated_in_vain(cluster: ClusterState) -> list[Pod]:
    """The pods whose nominated node is gone or cannot take them. The scheduler may never say so."""
    return [pod for pod in cluster.state.nominated.values() if not cluster.snapshot.counts(pod)]
