"""The scheduler's filter for device claims, on all the rows of one simulation at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from services.scheduling.devices.claims import Ask, PodClaims
from services.scheduling.devices.fit_cache import DeviceCodes, DeviceFitCache
from services.scheduling.devices.ledger import Ledger, SharedClaim
from services.scheduling.devices.pools import NodeDevices, Usage
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import OpenDomains
from services.scheduling.pod_classes import PodClass
from services.scheduling.table import Mask, Numbers

_UNKNOWN = -1


class DeviceFilter:
    """Treats the rows with like devices in use as one domain, which is searched only once."""

    def __init__(self, grid: Grid, device_fits: DeviceFitCache) -> None:
        self._grid, self._device_fits, self._inventory = grid, device_fits, device_fits.inventory
        network = self._inventory.network.usage
        self.ledger = Ledger(self._inventory, self._node_at, network, self.changed)
        self._rows = np.arange(len(grid.preference))
        self._kinds: dict[bool, tuple[DeviceCodes, Numbers]] = {}
        self._stale: dict[bool, dict[int, None]] = {}
        """The rows whose codes are out of date."""
        self._touched: dict[int, None] = dict.fromkeys(range(grid.existing, grid.size))
        self._verdicts: dict[Ask, tuple[Usage, NDArray[np.int8]]] = {}
        """By code, whether an ask can be met while the network has this usage."""
        self._charged: set[Ask] = set()
        self._compiled: set[str] = set()

    def changed(self, row: int) -> None:
        """Note that the row is a new node, or that other devices of it are in use."""
        self._touched[row] = None
        for stale in self._stale.values():
            stale[row] = None

    def open_to(self, pod_class: PodClass, claims: PodClaims) -> list[OpenDomains]:
        self.pay_for(claims)
        ask = self.ledger.remaining(claims)[1]
        if self._device_fits.fault(pod_class, claims) or self.ledger.is_exhausted(ask):
            return [OpenDomains(self._rows, np.zeros(len(self._rows), np.bool_))]
        allocated = self.ledger.allocated(claims) if claims.shared else ()
        near = [OpenDomains(self._rows, self._in_reach(shared)) for _, shared in allocated]
        return [*near, self._able(ask)] if ask.requests else near

    def uses_network(self, claims: PodClaims) -> bool:
        """Whether a new node might meet the claims with devices that other nodes use too."""
        inventory, origins = self._inventory, self._grid.templates.row_of
        nodes = (each.devices_of(inventory, each.zones[zone]) for each, zone in origins)
        return bool(inventory.network.slices) and any(
            inventory.offer(claims.ask, devices.layout).uses_network for devices in nodes
        )

    def _node_at(self, row: int) -> NodeDevices:
        grid = self._grid
        if row < grid.existing:
            return self._device_fits.nodes[row]
        template_node, node = grid.new_nodes[row - grid.existing]
        return template_node.devices_of(self._inventory, node)

    def pay_for(self, claims: PodClaims) -> None:
        """Count the steps to compile the selectors, and to try them on the nodes that exist."""
        for selector in claims.ask.selectors:
            if selector.expression not in self._compiled:
                self._compiled.add(selector.expression)
                self.ledger.steps += selector.steps_to_compile
        if not claims.problem:
            self._charge_for(claims.ask)

    def _charge_for(self, ask: Ask) -> None:
        if ask not in self._charged:
            self._charged.add(ask)
            self.ledger.steps += self._device_fits.findings(ask).steps

    def _in_reach(self, shared: SharedClaim) -> Mask:
        rows = range(self._grid.size) if shared.network is not None else (shared.row,)
        self.ledger.steps += len(rows)
        mask = np.zeros(len(self._rows), np.bool_)
        mask[[row for row in rows if self.ledger.is_in_reach(shared, row)]] = True
        return mask

    def _able(self, ask: Ask) -> OpenDomains:
        kinds, codes = self._codes(self._device_fits.reads_identity(ask))
        network, verdicts = self._verdicts.get(ask) or self._first_verdicts(ask)
        if network != self.ledger.network:
            verdicts = verdicts[:0]
        if (missing := len(kinds.examples) - len(verdicts)) > 0:
            verdicts = np.append(verdicts, np.full(missing, _UNKNOWN, np.int8))
        self._verdicts[ask] = self.ledger.network, verdicts
        in_use = codes[: self._grid.size]
        if (unknown := verdicts[in_use] == _UNKNOWN).any():
            for code in dict.fromkeys(in_use[unknown].tolist()):
                verdicts[code] = self.ledger.probe(ask, kinds.examples[code]).picks is not None
        return OpenDomains(codes, np.append(verdicts > 0, False))

    def _first_verdicts(self, ask: Ask) -> tuple[Usage, NDArray[np.int8]]:
        self._charge_for(ask)
        return self._inventory.network.usage, self._device_fits.findings(ask).fits.astype(np.int8)

    def _codes(self, by_identity: bool) -> tuple[DeviceCodes, Numbers]:
        """A row that no node has yet has the code -1, which is the last domain and is closed."""
        if by_identity not in self._kinds:
            kinds, existing = self._device_fits.kinds(by_identity)
            spare = np.full(len(self._rows) - len(existing), -1)
            self._kinds[by_identity] = kinds.copy(), np.concatenate((existing, spare))
            self._stale[by_identity] = self._touched.copy()
        (kinds, codes), stale = self._kinds[by_identity], self._stale[by_identity]
        for row in stale:
            codes[row] = kinds.code_of(self.ledger.devices(row)) if row < self._grid.size else -1
        stale.clear()
        return kinds, codes
