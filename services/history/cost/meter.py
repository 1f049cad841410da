"""Divides what each machine costs among its pods, moment by moment. It does no I/O.

A pod pays the share of its node that it requests, with cores, memory and GPUs weighed by their
rates. What no pod requests is idle.

Each node counts what one unit of worth has cost on it. A pod's tenant is credited that count when
the pod comes, and debited it when the pod goes. So a change of one pod touches no other.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from events.base import kind_of
from events.cluster import Node, Pod, PodPhase
from events.entries import Event
from events.groups import Machine, short_id
from events.observations import (
    GROUP_PROBLEM,
    MachinesChanged,
    NamedShape,
    NamespacesChanged,
    NodesChanged,
    PodsChanged,
    ProblemsChanged,
    ShapesChanged,
)
from events.settings import Settings, SettingsChanged
from events.state import State
from events.verdicts import GroupPriced
from services.cluster.prices import Rates, Size, rates_of, size_of, worth_at
from services.history.cost.owners import CONTROLLER_LABELS, controller_of, owner_of
from services.history.cost.placements import Placement, Placements
from store.history.costs.amounts import IDLE, PODS, Account, Amount, Price, PriceChange

METERED_KINDS = tuple(
    kind_of(kind)
    for kind in (
        *(PodsChanged, ShapesChanged, NodesChanged, MachinesChanged, NamespacesChanged),
        *(GroupPriced, SettingsChanged, ProblemsChanged),
    )
)
_ON_A_NODE = (PodPhase.BOUND, PodPhase.TERMINATING)
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class _Tariff(NamedTuple):
    """What a machine adds to each part of an `Amount` in an hour."""

    group: str
    cost: float = 0
    estimated: float = 0
    unpriced_hours: float = 1


_UNMANAGED = _Tariff(group="")


class _Machine(msgspec.Struct, array_like=True, gc=False):
    group: str
    uid: str
    node: str
    instance: str
    price: Price | None
    matched_node: str = ""
    is_set_aside: bool = False
    """Its group is not listed for now. It still runs, for as long as its node is there."""
    provider_id: str = ""

    @property
    def tariff(self) -> _Tariff:
        if self.price is None:
            return _Tariff(self.group)
        amount, is_estimated = self.price
        return _Tariff(self.group, amount, amount * is_estimated, 0)


class _Node(msgspec.Struct, array_like=True, gc=False):
    """A Node, or only a name that pods are bound to."""

    number: int
    settled_s: float
    size: Size | None = None
    instance: str = ""
    is_unmanaged: bool = False
    """It is a real machine, and has never been seen in one of Tidemark's groups."""
    worth: float = 0
    requested: float = 0
    tariff: _Tariff | None = None
    per_worth: Amount = msgspec.field(default_factory=Amount)
    provider_id: str = ""


class _Shape(msgspec.Struct, frozen=True, array_like=True, gc=False):
    namespace: str
    labels: bytes
    size: Size
    controller: tuple[str, str]


class _Tenant(msgspec.Struct, array_like=True, gc=False):
    """The pods that have one shape and one owner."""

    key: tuple[str, str]
    shape: _Shape
    worth: float
    owed: Amount = msgspec.field(default_factory=Amount)


class _Saved(msgspec.Struct):
    """What a meter keeps between two readings."""

    rates: Rates
    numbers_used: int = 0
    prices: dict[str, Price] = {}
    machines: dict[str, _Machine] = {}
    nodes: dict[str, _Node] = {}
    shapes: dict[str, _Shape] = {}
    namespaces: dict[str, dict[str, str]] = {}
    tenants: dict[int, _Tenant] = {}
    placements: tuple[bytes, bytes, bytes] = (b"", b"", b"")


class Meter:
    """Set `at`, apply an event, and so on. `read` gives what has accrued since the last reading."""

    def __init__(self, at: datetime, packed: bytes | None = None) -> None:
        """Raises `ValueError` if `packed` cannot be read."""
        try:
            saved = packed and msgspec.msgpack.decode(zlib.decompress(packed), type=_Saved)
        except (msgspec.DecodeError, zlib.error) as error:
            raise ValueError(error) from None
        self._saved = saved = saved or _Saved(rates_of(Settings()))
        self._pods, saved.placements = Placements(saved.placements), (b"", b"", b"")
        self._nodes = {node.number: node for node in saved.nodes.values()}
        self._tenant_numbers = {tenant.key: number for number, tenant in saved.tenants.items()}
        self._idle = defaultdict[str, Amount](Amount)
        self._owed = defaultdict[Account, Amount](Amount)
        self._bills: list[_Tariff] = []
        self.price_changes: list[PriceChange] = []
        self.at = at
        self.skip_to(at)
        self._match_nodes()

    @classmethod
    def of(cls, state: State, early_prices: Mapping[str, Price]) -> "Meter":
        assert state.at is not None
        meter = cls(state.at)
        for group, record in state.verdicts.groups.items():
            if record.price is not None:
                meter.apply(GroupPriced(group, record.price, record.price_is_estimated))
        for event in (
            SettingsChanged(state.settings),
            NamespacesChanged(tuple(state.namespaces.values())),
            ShapesChanged(tuple(state.shapes.values())),
            NodesChanged(tuple(state.nodes.values())),
            MachinesChanged(tuple(state.machines.values())),
            PodsChanged(tuple(state.pods.values())),
        ):
            meter.apply(event, early_prices)
        return meter

    @property
    def pods(self) -> int:
        return len(self._pods)

    def pack(self) -> bytes:
        """Call it only just after `read`, since what has accrued since then is not packed."""
        saved = msgspec.structs.replace(self._saved, placements=self._pods.packed())
        return zlib.compress(msgspec.msgpack.encode(saved), level=1)

    def advance(self, to: datetime) -> None:
        """A clock that was set back stops the meter until it has caught up."""
        if to > self.at:
            self.at, self._now_s = to, to.timestamp()

    def skip_to(self, at: datetime) -> None:
        """Just after a reading: go on at a later time, with nothing charged until then."""
        self.at = at
        self._now_s = self._billed_s = at.timestamp()
        for node in self._nodes.values():
            node.settled_s = self._now_s

    def without_a_price(self, machines: Iterable[Machine]) -> list[Machine]:
        """The new machines whose group has yet to be priced."""
        prices = self._saved.prices
        return [each for each in machines if each.group not in prices and not self._known(each)]

    def apply(self, event: Event, early_prices: Mapping[str, Price] | None = None) -> None:
        """`early_prices` are by machine: the first price that its group will get."""
        match event:
            case PodsChanged():
                self._see_pods(event)
            case ShapesChanged():
                for name in event.gone:
                    self._saved.shapes.pop(name, None)
                self._saved.shapes.update(map(_shape, event.seen))
            case NodesChanged():
                self._see_nodes(event)
            case MachinesChanged():
                self._see_machines(event, early_prices or {})
            case NamespacesChanged():
                self._see_namespaces(event)
            case ProblemsChanged():
                self._see_problems(event)
            case GroupPriced():
                self._reprice(event.group, Price(event.price, event.is_estimated))
            case SettingsChanged() if rates_of(event.settings) != self._saved.rates:
                self._weigh_again(rates_of(event.settings))

    def read(self) -> dict[Account, Amount]:
        self._close()
        owed, self._owed = self._owed, defaultdict(Amount)
        return {account: kept for account, amount in owed.items() if (kept := amount.rounded())}

    def _see_pods(self, event: PodsChanged) -> None:
        for name in event.gone:
            self._move(name, None)
        for pod in event.seen:
            self._move(pod.name, self._placement(pod))

    def _placement(self, pod: Pod) -> Placement | None:
        if not (pod.node and pod.phase in _ON_A_NODE):
            return None
        node = self._node(pod.node).number
        # A pod that a drain has detached from its ReplicaSet is still its Deployment's to pay for.
        if pod.phase is PodPhase.TERMINATING and (old := self._pods.get(pod.name)):
            return node, old[1]
        if (shape := self._saved.shapes.get(pod.shape)) is None:
            return None
        key = pod.shape, owner_of(pod, *shape.controller)
        if (number := self._tenant_numbers.get(key)) is None:
            number = self._tenant_numbers[key] = self._new_number()
            worth = worth_at(shape.size, self._saved.rates)
            self._saved.tenants[number] = _Tenant(key, shape, worth)
        return node, number

    def _move(self, pod: str, new: Placement | None) -> None:
        if (old := self._pods.put(pod, new)) != new:
            for placement, sign in ((old, -1), (new, 1)):
                if placement:
                    node, tenant = self._nodes[placement[0]], self._saved.tenants[placement[1]]
                    self._settle(node)
                    node.requested += sign * tenant.worth
                    tenant.owed.add(node.per_worth, -sign * tenant.worth)

    def _settle(self, node: _Node) -> None:
        hours, node.settled_s = (self._now_s - node.settled_s) / 3600, self._now_s
        # Pods can request more than there is, as when a node loses a GPU. They then share it all.
        if hours and node.tariff and (whole := max(node.worth, node.requested)) > 1e-12:
            node.per_worth.add(node.tariff, hours / whole)
            self._idle[node.tariff.group].add(node.tariff, -hours * node.requested / whole)

    def _see_nodes(self, event: NodesChanged) -> None:
        changed = [self._see_node(name, None) for name in event.gone]
        changed += [self._see_node(node.name, node) for node in event.seen]
        if event.gone:
            self._end_set_aside(lambda machine: machine.matched_node in event.gone)
        if any(changed):
            self._match_nodes()

    def _see_node(self, name: str, seen: Node | None) -> bool:
        """Returns whether the node may now be another machine's."""
        node = self._node(name)
        self._settle(node)
        before = node.size is None, node.provider_id
        node.size = size_of(seen.allocatable) if seen else None
        node.worth = worth_at(node.size, self._saved.rates) if node.size else 0
        node.provider_id = seen.provider_id if seen else ""
        node.instance = short_id(node.provider_id)
        if before[0] or not seen:
            node.is_unmanaged = bool(seen and not seen.virtual)
        return before != (node.size is None, node.provider_id)

    def _see_machines(self, event: MachinesChanged, early_prices: Mapping[str, Price]) -> None:
        machines, has_changed = self._saved.machines, bool(event.gone)
        for name in event.gone:
            if name in machines and not machines[name].is_set_aside:
                del machines[name]
        for each in event.seen:
            old = self._known(each)
            price = old.price if old else self._saved.prices.get(each.group)
            if not (old or price) and (price := early_prices.get(each.name)):
                self.price_changes.append(PriceChange(each.group, self.at, price))
            new = _Machine(each.group, each.uid, each.node, short_id(each.provider_id), price)
            new.provider_id = each.provider_id
            new.matched_node = old.matched_node if old else ""
            machines[each.name] = new
            has_changed |= new != old
        if has_changed:
            self._match_nodes()

    def _see_problems(self, event: ProblemsChanged) -> None:
        """The watcher logs a problem before its group's machines go, and its end as they return."""
        if mended := _groups_in(event.gone):
            self._end_set_aside(lambda machine: machine.group in mended)
            self._match_nodes()
        if unlisted := _groups_in(problem.name for problem in event.seen):
            for machine in self._saved.machines.values():
                machine.is_set_aside |= machine.group in unlisted and bool(machine.matched_node)

    def _end_set_aside(self, has_ended: Callable[[_Machine], bool]) -> None:
        machines = self._saved.machines
        for name in [name for name, it in machines.items() if it.is_set_aside and has_ended(it)]:
            del machines[name]

    def _known(self, machine: Machine) -> _Machine | None:
        old = self._saved.machines.get(machine.name)
        return old if old and (old.group, old.uid) == (machine.group, machine.uid) else None

    def _reprice(self, group: str, price: Price) -> None:
        self._saved.prices[group] = price
        self.price_changes.append(PriceChange(group, self.at, price))
        for machine in self._saved.machines.values():
            if machine.group == group:
                machine.price = price
        self._match_nodes()

    def _match_nodes(self) -> None:
        """Gives each machine to one node at most, so that pods never pay more than the bill."""
        self._bill()
        nodes = {name: node for name, node in self._saved.nodes.items() if node.size}
        # As in `node_of`: short IDs can collide, as in two zones, and then the whole ID decides.
        by_id = {node.provider_id: name for name, node in nodes.items() if node.provider_id}
        by_instance: dict[str, str] = {}
        for name in by_id.values():
            instance = nodes[name].instance
            by_instance[instance] = "" if instance in by_instance else name
        tariffs: dict[int, _Tariff] = {}
        shared: dict[tuple[str, Price | None], _Tariff] = {}
        self._bills = []
        for machine in self._saved.machines.values():
            key = machine.group, machine.price
            tariff = shared.get(key) or shared.setdefault(key, machine.tariff)
            self._bills.append(tariff)
            exact = machine.node or by_id.get(machine.provider_id)
            name = exact or by_instance.get(machine.instance, "")
            node, machine.matched_node = nodes.get(name), ""
            # A new machine's node can take a dead one's name.
            if node and (not machine.instance or node.instance in ("", machine.instance)):
                tariffs[node.number], node.is_unmanaged = tariff, False
                machine.matched_node = name
        for node in self._nodes.values():
            new = _UNMANAGED if node.is_unmanaged else tariffs.get(node.number)
            if node.is_unmanaged:
                self._bills.append(_UNMANAGED)
            if new != node.tariff:
                self._settle(node)
                node.tariff = new

    def _bill(self) -> None:
        """All that the machines cost is idle, until `_settle` takes the pods' part off."""
        hours, self._billed_s = (self._now_s - self._billed_s) / 3600, self._now_s
        for tariff, machines in Counter(self._bills).items() if hours else ():
            self._idle[tariff.group].add(tariff, hours * machines)

    def _see_namespaces(self, event: NamespacesChanged) -> None:
        known = self._saved.namespaces
        changed = {it.name for it in event.seen if known.get(it.name, it.labels) != it.labels}
        changed.update(event.gone)
        if changed and any(it.shape.namespace in changed for it in self._saved.tenants.values()):
            self._close()
        for name in event.gone:
            known.pop(name, None)
        known.update((each.name, each.labels) for each in event.seen)

    def _weigh_again(self, rates: Rates) -> None:
        self._close()
        self._saved.rates, tenants = rates, self._saved.tenants
        for tenant in tenants.values():
            tenant.worth = worth_at(tenant.shape.size, rates)
        for node in self._nodes.values():
            node.worth, node.requested = worth_at(node.size, rates) if node.size else 0, 0
        for number, tenant_number in self._pods:
            self._nodes[number].requested += tenants[tenant_number].worth

    def _close(self) -> None:
        """Moves all that has accrued to its accounts, and forgets what no pod refers to."""
        self._bill()
        nodes, tenants = self._nodes, self._saved.tenants
        for node in nodes.values():
            self._settle(node)
        for number, tenant_number in self._pods:
            tenant = tenants[tenant_number]
            tenant.owed.add(nodes[number].per_worth, tenant.worth)
        busy_nodes, present = self._pods.in_use()
        for number, tenant in list(tenants.items()):
            self._owed[self._account(tenant)].add(tenant.owed)
            tenant.owed = Amount()
            if number not in present:
                del tenants[number], self._tenant_numbers[tenant.key]
        for name, node in list(self._saved.nodes.items()):
            node.per_worth = Amount()
            if node.size is None and node.number not in busy_nodes:
                del nodes[node.number], self._saved.nodes[name]
        for group, amount in self._idle.items():
            self._owed[Account(IDLE, group)].add(amount)
        self._idle.clear()

    def _account(self, tenant: _Tenant) -> Account:
        shape, labels = tenant.shape, tenant.shape.labels
        if inherited := self._saved.namespaces.get(shape.namespace):
            labels = _sorted_json(inherited | msgspec.json.decode(labels))
        return Account(PODS, "", shape.namespace, tenant.key[1], labels.decode())

    def _node(self, name: str) -> _Node:
        if (node := self._saved.nodes.get(name)) is None:
            node = self._saved.nodes[name] = _Node(self._new_number(), self._now_s)
            self._nodes[node.number] = node
        return node

    def _new_number(self) -> int:
        self._saved.numbers_used += 1
        return self._saved.numbers_used


def _groups_in(problems: Iterable[str]) -> set[str]:
    return {each.removeprefix(GROUP_PROBLEM) for each in problems if each.startswith(GROUP_PROBLEM)}


def _shape(named: NamedShape) -> tuple[str, _Shape]:
    shape = named.shape
    labels = {key: value for key, value in shape.labels.items() if key not in CONTROLLER_LABELS}
    size = size_of(shape.requests)
    return named.name, _Shape(shape.namespace, _sorted_json(labels), size, controller_of(shape))
