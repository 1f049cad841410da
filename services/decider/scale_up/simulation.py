"""The cluster as it will be once all that is under way has happened."""

from collections import Counter
from datetime import datetime, timedelta

import numpy as np

from events.groups import Machine
from events.records import Promise
from services.cluster.classifier import POLL_LAG
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.common.clock import LONG_AGO
from services.decider.demand import Demand
from services.decider.failures import is_delivering
from services.decider.scale_up.options import Offer
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Simulation, Wants
from services.scheduling.table import Numbers

MOST_IMAGINED = 20_000
TO_APPEAR = timedelta(minutes=2)
"""What is bought for expected pods also covers the real ones, if they come within this."""


class Outlook:
    def __init__(self, census: Census, demand: Demand, offers: list[Offer]) -> None:
        self._census, self._offers = census, offers
        self._awaits_pods = bool(demand.expected)
        self.pods = demand.with_displaced
        self.wants: Wants = {kind: len(pods) for kind, pods in self.pods.items()}
        upcoming = {offer: _upcoming_zones(census, offer.fleet) for offer in offers}
        spare = sum(map(len, upcoming.values())) + _most_to_buy(offers, self.wants)
        blueprints = [offer.blueprint for offer in offers]
        self.simulation = Simulation(census.state, census.snapshot, self.wants, blueprints, spare)
        for node in census.vacated:
            self.simulation.remove(node)
        self._close_unready()
        self._upcoming = {offer: self._imagine(offer, zones) for offer, zones in upcoming.items()}
        self.promised: dict[Offer, Counter[Kind]] = {}
        """The pods that wait for what each group was already grown by."""
        self._keep_promises()
        self.mark = self.simulation.mark()
        self.wants = self.simulation.settle_all(self.wants)

    @property
    def newest(self) -> datetime:
        if self._awaits_pods:
            return self._census.clock.now + TO_APPEAR
        return max((pod.created for pods in self.pods.values() for pod in pods), default=LONG_AGO)

    def rows_of(self, offer: Offer) -> Numbers:
        row_of = self._census.snapshot.table.row_of
        real = [row_of[member.node.name] for member in offer.fleet.ready]
        return np.array(real + self._upcoming[offer], np.int64)

    def _imagine(self, offer: Offer, zones: list[str | None]) -> list[int]:
        """Until a launch shows its zone, it is taken to go where a pod waits for it, if it may."""
        blueprint, needed = offer.blueprint, set[str]()
        for kind in self.wants if None in zones and len(blueprint.variants) > 1 else ():
            if blueprint.mismatch(kind.placement):
                needed.update(blueprint.zones_for(kind.placement))
        return [offer.imagine(self.simulation, zone, needed) for zone in zones]

    def _close_unready(self) -> None:
        for fleet in self._census.fleets:
            for _, node in fleet.unready:
                self.simulation.close(node.name)

    def _keep_promises(self) -> None:
        """Packing the same pods again may come out worse than the plan did, and must not buy more.

        So a pod that was bought for waits as long as its group has room that it alone could use.
        """
        untaken = dict(self.wants)
        promises = {offer: each for offer in self._offers if (each := self._promise_of(offer))}
        rows = {offer: self.rows_of(offer) for offer in promises}
        for offer, promise in promises.items():
            self.promised[offer] = self._covered_by(promise, rows[offer], untaken)
        for kind in sorted(self.wants, key=self.simulation.hardest_first):
            shares = {offer: n for offer, kinds in self.promised.items() if (n := kinds[kind])}
            if shares and self._may_wait(kind, shares):
                self.wants[kind] = untaken[kind]
                self._seat(kind, shares, rows)
            else:
                for offer in shares:
                    del self.promised[offer][kind]

    def _promise_of(self, offer: Offer) -> Promise | None:
        promise, lifetime = (
            offer.fleet.record.promise,
            offer.fleet.option("max_node_provision_time"),
        )
        if promise is None or not any(kind.name in promise.pods for kind in self.wants):
            return None
        return promise if self._census.clock.within(lifetime, promise.at) else None

    def _covered_by(self, promise: Promise, rows: Numbers, untaken: Wants) -> Counter[Kind]:
        covered: Counter[Kind] = Counter()
        unused = dict(promise.pods)
        for kind, pods in self.pods.items():
            if unused.get(kind.name):
                newer = sum(pod.created > promise.newest for pod in pods)
                if (most := min(unused[kind.name], untaken[kind] - newer)) > 0:
                    covered[kind] = self.simulation.capacity(kind, rows, most)
                    unused[kind.name] -= covered[kind]
                    untaken[kind] -= covered[kind]
        return covered

    def _may_wait(self, kind: Kind, shares: dict[Offer, int]) -> bool:
        """Room is not enough if neighbours keep the pod out of it and nothing more is coming."""
        if not self.simulation.neighbours.matter_to(kind):
            return True
        return any(map(self._upcoming.get, shares)) or bool(self.simulation.fits(kind).any())

    def _seat(self, kind: Kind, shares: dict[Offer, int], rows: dict[Offer, Numbers]) -> None:
        if self.simulation.neighbours.matter_to(kind):
            # A spread over zones fills its groups in turns.
            everywhere = np.concatenate([rows[offer] for offer in shares])
            self.simulation.settle(kind, sum(shares.values()), everywhere)
        else:
            for offer, pods in shares.items():
                self.simulation.settle(kind, pods, rows[offer])


def _upcoming_zones(census: Census, fleet: Fleet) -> list[str | None]:
    """One for each machine on its way: its zone, or None if that is not settled."""
    zones: list[str | None] = [member.zone for member in fleet.starting]
    zones += [machine.zone for machine in fleet.coming if _is_expected(census, fleet, machine)]
    ended = sum(_may_have_ended(census, machine) for machine in fleet.lost)
    unborn = max(0, fleet.unfilled + ended) + fleet.replacements
    if unborn and is_delivering(census, fleet):
        # A count typed with too many zeros must not be imagined node by node.
        zones += [None] * min(unborn, MOST_IMAGINED)
    return zones


def _may_have_ended(census: Census, machine: Machine) -> bool:
    """Whether a machine that has lost its node may be ended already, and so about to be replaced.

    A provider that names a machine's node watches the cluster, and tells of the end first.
    """
    lost_at = None if machine.node else census.state.node_lost_at.get(machine.name)
    return lost_at is not None and census.clock.within(POLL_LAG, lost_at)


def _is_expected(census: Census, fleet: Fleet, machine: Machine) -> bool:
    """A stalled group's machines never time out, but demand must not wait for them for ever."""
    since = census.state.machine_seen_at[machine.name]
    return not fleet.group.stalled or census.clock.within(
        fleet.option("max_node_provision_time"), since
    )


def _most_to_buy(offers: list[Offer], wants: Wants) -> int:
    zones = max((len(offer.blueprint.variants) for offer in offers), default=1)
    return min(sum(offer.stock for offer in offers), sum(wants.values()) * zones)
