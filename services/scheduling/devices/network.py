"""The devices that belong to no one node, such as those that are attached over a network."""

from collections.abc import Iterable

from events.cluster import Node
from events.devices import AllocatedDevice, with_identities
from events.state import State
from services.scheduling.devices.pools import UNUSED, Bank, Usage
from services.scheduling.matching import Terms, selects
from services.scheduling.slice_pools import pools_of


class Network:
    """Every pool whose slices name no node, as one bank. All nodes draw on the same `usage`."""

    def __init__(self, state: State) -> None:
        self.slices = list(state.slices_on[""].values())
        self.usage = UNUSED
        pools = pools_of(state, self.slices)
        self._numbers = {(pool.driver, pool.name): number for number, pool in enumerate(pools)}
        contents = {
            each.name: with_identities(state.device_sets[each.device_set].content, each.identities)
            for each in self.slices
        }
        self.bank = Bank([([contents[s.name] for s in p.slices], p.is_complete) for p in pools])
        self._reached: dict[Terms | None, int] = {}
        self._awaited: dict[Terms | None, str] = {}
        number = 0
        for place, pool in enumerate(pools):
            for each in pool.slices:
                for device in contents[each.name].devices:
                    terms = device.node_terms if each.node_terms is None else each.node_terms
                    self._reached[terms] = self._reached.get(terms, 0) | 1 << number
                    number += 1
                    if place in self.bank.unusable_pools:
                        self._awaited.setdefault(terms, pool.driver)

    def reached_by(self, node: Node) -> tuple[int, str]:
        """The devices that the node reaches, and the driver of any unusable pool among them."""
        reach, awaited = 0, ""
        for terms, devices in self._reached.items():
            if terms is None or selects(terms, node):
                reach, awaited = reach | devices, awaited or self._awaited.get(terms, "")
        return reach, awaited

    def count_usage(self, state: State) -> None:
        claims = state.resource_claims.values() if self.slices else ()
        allocations = filter(None, (claim.allocation for claim in claims))
        self.usage = self.usage_of(each for found in allocations for each in found.devices)

    def usage_of(self, held: Iterable[AllocatedDevice]) -> Usage:
        return self.bank.usage_of(held, self._numbers)
