"""The cluster as it will be once all that is under way has happened."""

from collections import Counter
from datetime import datetime, timedelta

import numpy as np

from events.groups import Machine
from events.records import Promise
from services.cluster.baseline import baseline
from services.cluster.classifier import POLL_LAG
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.common.clock import LONG_AGO
from services.decider.demand import Demand
from services.decider.failures import is_delivering
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts
from services.scheduling.table import Numbers

MOST_IMAGINED = 20_000
TO_APPEAR = timedelta(minutes=2)
"""What is bought for expected pods also covers the real ones, if they come within this."""


class ScaleUpSimulation:
    def __init__(
        self, cluster: ClusterState, demand: Demand, options: list[ExpansionOption]
    ) -> None:
        self._cluster, self._options = cluster, options
        self._awaits_pods = bool(demand.expected)
        self.pods = demand.with_displaced
        self.pod_counts: PodCounts = {pod_class: len(pods) for pod_class, pods in self.pods.items()}
        upcoming = {option: _upcoming_zones(cluster, option.group) for option in options}
        spare = sum(map(len, upcoming.values())) + _most_to_buy(options, self.pod_counts)
        template_nodes = [option.template_node for option in options]
        self.simulation = baseline(
            cluster,
            also_going=demand.vacated,
            guests=self.pod_counts,
            template_nodes=template_nodes,
            spare_rows=spare,
            reschedule=False,
        )
        self._upcoming = {
            option: self._imagine(option, zones) for option, zones in upcoming.items()
        }
        self.promised: dict[ExpansionOption, Counter[PodClass]] = {}
        """The pods that wait for what each group was already grown by."""
        self._keep_promises()
        self.mark = self.simulation.mark()
        self.pod_counts = self.simulation.settle_all(self.pod_counts)

    @property
    def newest(self) -> datetime:
        if self._awaits_pods:
            return self._cluster.clock.now + TO_APPEAR
        return max((pod.created for pods in self.pods.values() for pod in pods), default=LONG_AGO)

    def rows_of(self, option: ExpansionOption) -> Numbers:
        row_of = self._cluster.snapshot.table.row_of
        real = [row_of[member.node.name] for member in option.group.ready]
        return np.array(real + self._upcoming[option], np.int64)

    def _imagine(self, option: ExpansionOption, zones: list[str | None]) -> list[int]:
        """Until a launch shows its zone, it is taken to go where a pod waits for it, if it may."""
        template_node, needed = option.template_node, set[str]()
        for pod_class in (
            self.pod_counts if None in zones and len(template_node.variants) > 1 else ()
        ):
            if template_node.mismatch(pod_class.placement):
                needed.update(template_node.zones_for(pod_class.placement))
        return [option.imagine(self.simulation, zone, needed) for zone in zones]

    def _keep_promises(self) -> None:
        """Packing the same pods again may come out worse than the plan did, and must not buy more.

        So a pod that was bought for waits as long as its group has room that it alone could use.
        """
        untaken = dict(self.pod_counts)
        promises = {option: each for option in self._options if (each := self._promise_of(option))}
        rows = {option: self.rows_of(option) for option in promises}
        for option, promise in promises.items():
            self.promised[option] = self._covered_by(promise, rows[option], untaken)
        for pod_class in sorted(self.pod_counts, key=self.simulation.hardest_first):
            shares = {
                option: n
                for option, pod_classes in self.promised.items()
                if (n := pod_classes[pod_class])
            }
            if shares and self._may_wait(pod_class, shares):
                self.pod_counts[pod_class] = untaken[pod_class]
                self._seat(pod_class, shares, rows)
            else:
                for option in shares:
                    del self.promised[option][pod_class]

    def _promise_of(self, option: ExpansionOption) -> Promise | None:
        promise, lifetime = (
            option.group.record.promise,
            option.group.setting("max_node_provision_time"),
        )
        if promise is None or not any(
            pod_class.name in promise.pods for pod_class in self.pod_counts
        ):
            return None
        return promise if self._cluster.clock.within(lifetime, promise.at) else None

    def _covered_by(self, promise: Promise, rows: Numbers, untaken: PodCounts) -> Counter[PodClass]:
        covered: Counter[PodClass] = Counter()
        unused = dict(promise.pods)
        for pod_class, pods in self.pods.items():
            if unused.get(pod_class.name):
                newer = sum(pod.created > promise.newest for pod in pods)
                if (most := min(unused[pod_class.name], untaken[pod_class] - newer)) > 0:
                    covered[pod_class] = self.simulation.capacity(pod_class, rows, most)
                    unused[pod_class.name] -= covered[pod_class]
                    untaken[pod_class] -= covered[pod_class]
        return covered

    def _may_wait(self, pod_class: PodClass, shares: dict[ExpansionOption, int]) -> bool:
        """Room is not enough if neighbours keep the pod out of it and nothing more is coming."""
        if not self.simulation.inter_pod.matter_to(pod_class):
            return True
        return any(map(self._upcoming.get, shares)) or bool(self.simulation.fits(pod_class).any())

    def _seat(
        self,
        pod_class: PodClass,
        shares: dict[ExpansionOption, int],
        rows: dict[ExpansionOption, Numbers],
    ) -> None:
        if self.simulation.inter_pod.matter_to(pod_class):
            # A spread over zones fills its groups in turns.
            everywhere = np.concatenate([rows[option] for option in shares])
            self.simulation.settle(pod_class, sum(shares.values()), everywhere)
        else:
            for option, pods in shares.items():
                self.simulation.settle(pod_class, pods, rows[option])


def _upcoming_zones(cluster: ClusterState, group: GroupState) -> list[str | None]:
    """One for each machine on its way: its zone, or None if that is not settled."""
    zones: list[str | None] = [member.zone for member in group.starting]
    zones += [machine.zone for machine in group.coming if _is_expected(cluster, group, machine)]
    ended = sum(_may_have_ended(cluster, machine) for machine in group.lost)
    unborn = max(0, group.unfilled + ended) + group.replacements
    if unborn and is_delivering(cluster, group):
        # A count typed with too many zeros must not be imagined node by node.
        zones += [None] * min(unborn, MOST_IMAGINED)
    return zones


def _may_have_ended(cluster: ClusterState, machine: Machine) -> bool:
    """Whether a machine that has lost its node may be ended already, and so about to be replaced.

    A provider that names a machine's node watches the cluster, and tells of the end first.
    """
    lost_at = None if machine.node else cluster.state.node_lost_at.get(machine.name)
    return lost_at is not None and cluster.clock.within(POLL_LAG, lost_at)


def _is_expected(cluster: ClusterState, group: GroupState, machine: Machine) -> bool:
    """A stalled group's machines never time out, but demand must not wait for them for ever."""
    since = cluster.state.machine_seen_at[machine.name]
    return not group.spec.stalled or cluster.clock.within(
        group.setting("max_node_provision_time"), since
    )


def _most_to_buy(options: list[ExpansionOption], pod_counts: PodCounts) -> int:
    zones = max((len(option.template_node.variants) for option in options), default=1)
    return min(sum(option.stock for option in options), sum(pod_counts.values()) * zones)
