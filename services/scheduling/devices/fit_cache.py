"""Which nodes have the devices for each pod's claims, worked out once for all simulations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from events.reasons import DeviceCause, DeviceMisfit
from services.scheduling.devices.claims import Ask, Misfit, PodClaims, named
from services.scheduling.devices.inventory import Inventory
from services.scheduling.devices.ledger import Ledger
from services.scheduling.devices.pools import NodeDevices
from services.scheduling.pod_classes import PodClass
from services.scheduling.table import Mask, Numbers

if TYPE_CHECKING:
    from services.scheduling.snapshot import Snapshot


class DeviceCodes:
    """Gives nodes the same code if they have like devices, of which the same are in use."""

    def __init__(self, *, by_identity: bool) -> None:
        self._by_identity = by_identity
        self.examples: list[NodeDevices] = []
        self._codes: dict[object, int] = {}

    def code_of(self, devices: NodeDevices) -> int:
        key = devices if self._by_identity else devices[:2]
        if (code := self._codes.get(key)) is None:
            code = self._codes[key] = len(self.examples)
            self.examples.append(devices)
        return code

    def codes_of(self, nodes: Iterable[NodeDevices]) -> Numbers:
        return np.fromiter(map(self.code_of, nodes), np.int64)

    def copy(self) -> DeviceCodes:
        copy = DeviceCodes(by_identity=self._by_identity)
        copy.examples, copy._codes = self.examples.copy(), self._codes.copy()
        return copy


class AskFits(NamedTuple):
    """For one ask, by the nodes' codes."""

    fits: Mask
    faults: dict[int, Misfit]
    steps: int
    is_whole: bool
    """False if the steps ran out."""


class DeviceFitCache:
    """The answers for each `Ask`. They hold until the snapshot changes."""

    def __init__(self, snapshot: Snapshot, inventory: Inventory) -> None:
        self._snapshot, self.inventory = snapshot, inventory
        nothing = inventory.nothing
        infos = (snapshot.node_infos[node.name] for node in snapshot.table.nodes)
        self.nodes = [info.devices or nothing for info in infos]
        layouts = {devices.layout for devices in self.nodes}
        self._identity_ids = frozenset[str]().union(*(each.identity_ids for each in layouts))
        self._kinds: dict[bool, tuple[DeviceCodes, Numbers]] = {}
        self._findings: dict[Ask, AskFits] = {}
        self._faults: dict[PodClass, DeviceMisfit | None] = {}

    def reads_identity(self, ask: Ask) -> bool:
        return not ask.words.isdisjoint(self._identity_ids)

    def kinds(self, by_identity: bool) -> tuple[DeviceCodes, Numbers]:
        if by_identity not in self._kinds:
            kinds = DeviceCodes(by_identity=by_identity)
            self._kinds[by_identity] = kinds, kinds.codes_of(self.nodes)
        return self._kinds[by_identity]

    def findings(self, ask: Ask) -> AskFits:
        if ask not in self._findings:
            examples = self.kinds(self.reads_identity(ask))[0].examples
            ledger = Ledger(self.inventory, examples.__getitem__, self.inventory.network.usage)
            outcomes = [ledger.probe(ask, devices) for devices in examples]
            fits = np.array([each.picks is not None for each in outcomes], np.bool_)
            faults = {code: each.fault for code, each in enumerate(outcomes) if each.fault}
            self._findings[ask] = AskFits(fits, faults, ledger.steps, not ledger.is_exhausted(ask))
        return self._findings[ask]

    def fault(self, pod_class: PodClass, claims: PodClaims) -> DeviceMisfit | None:
        """An error on any node that passes the other filters ends the scheduler's whole attempt."""
        if pod_class not in self._faults:
            self._faults[pod_class] = claims.problem or self._first_fault(pod_class, claims)
        return self._faults[pod_class]

    def _first_fault(self, pod_class: PodClass, claims: PodClaims) -> DeviceMisfit | None:
        snapshot, (_, faults, _, is_whole) = self._snapshot, self.findings(claims.ask)
        if not is_whole:
            why = claims.ask.requests[0].alternatives[0].misfit(DeviceCause.TOO_COSTLY)
            return named(next(iter(faults.values()), Misfit(0, why)), claims.unallocated)
        if not faults:
            return None
        codes = self.kinds(self.reads_identity(claims.ask))[1]
        admitted = snapshot.table.admits(snapshot.classes.unpinned(pod_class.placement))
        reached = np.isin(codes, list(faults)) & admitted
        for resource, amount in pod_class.requests.items():
            reached &= snapshot.free(resource) >= amount
        if not reached.any():
            return None
        return named(faults[int(codes[reached.argmax()])], claims.unallocated)
