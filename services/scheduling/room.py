"""Does a pod fit in what one node has left? The one interface for all who ask of a single node.

`Simulation` asks the same of every node at once, and gives out devices through the same ledger.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from events.reasons import Filter, Mismatch
from services.scheduling.pod_classes import PodClass

if TYPE_CHECKING:
    from services.scheduling.devices.claims import PodClaims
    from services.scheduling.devices.inventory import Inventory
    from services.scheduling.devices.ledger import Ledger
    from services.scheduling.devices.pools import NodeDevices

DevicesOf = Callable[["Inventory"], "NodeDevices | None"]
"""Gives a node's devices. It is called only once a pod has claims."""


class RoomFilter(Protocol):
    """Something of a node that pods use up."""

    def misfit(self, pod_class: PodClass) -> Mismatch | None:
        """Why one more pod of the class would not fit."""

    def max_pods(self, pod_class: PodClass, most: int) -> int:
        """How many more pods of the class would fit, up to `most`."""

    def reserve(self, pod_class: PodClass, pods: int) -> None:
        """Take room for pods that fit."""

    def undo(self) -> None:
        """Give back what the last `reserve` took."""


class Room:
    """All of a node's filters as one. Labels, taints and rules on other pods are not its job."""

    def __init__(self, free: Callable[[str], int], devices: DevicesOf) -> None:
        """`free` gives the amount of a resource that the node has left."""
        self._filters: tuple[RoomFilter, ...] = (_Resources(free), _Devices(devices))

    def misfit(self, pod_class: PodClass) -> Mismatch | None:
        for each in self._filters:
            if found := each.misfit(pod_class):
                return found
        return None

    def max_pods(self, pod_class: PodClass, most: int = 2**62) -> int:
        for each in self._filters:
            most = each.max_pods(pod_class, most)
        return most

    def reserve(self, pod_class: PodClass, pods: int = 1) -> bool:
        """Take room for all of the pods, or for none if they do not all fit."""
        if fits := self.max_pods(pod_class, pods) == pods:
            for each in self._filters:
                each.reserve(pod_class, pods)
        return fits

    def undo(self) -> None:
        """Give back what the last successful `reserve` took."""
        for each in self._filters:
            each.undo()


class _Resources:
    """CPU, memory and all else that is a plain amount."""

    def __init__(self, free: Callable[[str], int]) -> None:
        self._free = free
        self._taken: list[dict[str, int]] = [{}]

    def misfit(self, pod_class: PodClass) -> Mismatch | None:
        taken = self._taken[-1]
        for resource, amount in pod_class.requests.items():
            if amount > self._free(resource) - taken.get(resource, 0):
                return Mismatch(Filter.RESOURCE, resource)
        return None

    def max_pods(self, pod_class: PodClass, most: int) -> int:
        taken = self._taken[-1]
        for resource, amount in pod_class.requests.items():
            most = min(most, (self._free(resource) - taken.get(resource, 0)) // amount)
        return max(0, most)

    def reserve(self, pod_class: PodClass, pods: int) -> None:
        taken, requests = self._taken[-1], pod_class.requests.items()
        self._taken.append(taken | {name: taken.get(name, 0) + pods * n for name, n in requests})

    def undo(self) -> None:
        self._taken.pop()


class _Devices:
    """The devices of pods' claims. Those of the network all count as free."""

    def __init__(self, devices: DevicesOf) -> None:
        self._devices = devices
        self._ledger: Ledger | None = None
        self._savepoints: list[int] = []

    def misfit(self, pod_class: PodClass) -> Mismatch | None:
        claims = pod_class.claims
        why = claims and self._ledger_for(claims).misfit(claims, 0)
        return Mismatch(Filter.DEVICE, devices=why) if why else None

    def max_pods(self, pod_class: PodClass, most: int) -> int:
        if (claims := pod_class.claims) is None:
            return most
        ledger = self._ledger_for(claims)
        savepoint, pods = ledger.savepoint(), ledger.reserve(claims, 0, most)
        ledger.roll_back(savepoint)
        return pods

    def reserve(self, pod_class: PodClass, pods: int) -> None:
        self._savepoints.append(self._ledger.savepoint() if self._ledger else 0)
        if claims := pod_class.claims:
            self._ledger_for(claims).reserve(claims, 0, pods)

    def undo(self) -> None:
        savepoint = self._savepoints.pop()
        if self._ledger:
            self._ledger.roll_back(savepoint)

    def _ledger_for(self, claims: PodClaims) -> Ledger:
        if self._ledger is None:
            from services.scheduling.devices.ledger import Ledger

            devices = self._devices(claims.inventory) or claims.inventory.nothing
            self._ledger = Ledger(claims.inventory, lambda _: devices)
        return self._ledger
