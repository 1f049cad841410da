"""Reads the state's devices and claims into layouts and asks, and remembers what comes of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from events.cluster import Node, Pod
from events.devices import AllocatedDevice, Allocation, DeviceSet, ResourceClaim
from events.reasons import DeviceCause, DeviceMisfit
from events.shapes import NODE_NAME, PodClaim, Requirement, Shape
from events.state import State
from services.scheduling.devices.allocator import Outcome, allocate
from services.scheduling.devices.claims import (
    MOST_PODS_A_CLAIM,
    Ask,
    Asks,
    Pin,
    PodClaims,
    Unallocated,
)
from services.scheduling.devices.network import Network
from services.scheduling.devices.offers import Answers, Offer
from services.scheduling.devices.pools import (
    UNUSED,
    Bank,
    Identities,
    Layout,
    NodeDevices,
    Reach,
    Usage,
    contents_of,
)
from services.scheduling.matching import Terms
from services.scheduling.slice_pools import Pool, pools_of

MOST_OUTCOMES = 50_000
"""More than this many are forgotten between decisions."""

Entry = Unallocated | Pin | DeviceMisfit | None
"""What one entry of a pod's `resourceClaims` comes to. None if it asks nothing of a node."""

_encode = msgspec.msgpack.Encoder().encode


class Inventory:
    """A cache, which holds for as long as the DeviceClasses and the network's devices do."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.network = Network(state)
        self.asks = Asks(state)
        self._banks: dict[object, Bank] = {}
        self._layouts: dict[object, Layout] = {}
        self._claims: dict[tuple[Entry, ...], PodClaims] = {}
        self._answers: Answers = {}
        self._offers: dict[tuple[Ask, Layout], Offer] = {}
        self._outcomes: dict[tuple[Offer, Usage], Outcome] = {}
        self._banks[()] = Bank(())
        self.nothing = NodeDevices(self._layout(self._banks[()], (), Reach()))
        """What a node without any devices has."""
        self.network.count_usage(state)

    def __len__(self) -> int:
        return max(len(self._banks), len(self._layouts), len(self._claims))

    def trim(self) -> None:
        if len(self._outcomes) + len(self._offers) > MOST_OUTCOMES:
            self._offers, self._outcomes = {}, {}

    def offer(self, ask: Ask, layout: Layout) -> Offer:
        if (offer := self._offers.get((ask, layout))) is None:
            offer = self._offers[ask, layout] = Offer(ask, layout, self._answers)
        return offer

    def outcome(self, offer: Offer, usage: Usage) -> Outcome:
        if (outcome := self._outcomes.get((offer, usage))) is None:
            outcome = self._outcomes[offer, usage] = allocate(offer, usage)
        return outcome

    def layout_for(self, ask: Ask, devices: NodeDevices) -> Layout:
        """Only a selector that reads an identity, such as a UUID, can tell like nodes apart."""
        layout = devices.layout
        if ask.words.isdisjoint(layout.identity_ids):
            return layout
        return self._layout(layout.local, devices.identities, layout.beyond)

    def of_node(self, node: Node) -> NodeDevices:
        state = self._state
        pools = pools_of(state, state.slices_on[node.name].values())
        key = tuple(
            (pool.is_complete, *(each.device_set for each in pool.slices)) for pool in pools
        )
        if (bank := self._banks.get(key)) is None:
            bank = self._banks[key] = Bank([contents_of(state, pool) for pool in pools])
        numbers = {(pool.driver, pool.name): number for number, pool in enumerate(pools)}
        usage = bank.usage_of(_held_by(state.claims_on[node.name].values()), numbers)
        identities = _identities(state, pools, bank.size)
        reach = self._reach(node, node.allocatable)
        # A constraint may compare a device of the node with one of the network.
        ids = (name.rpartition("/")[2] for name, _ in identities)
        is_compared = reach.devices and not self.network.bank.attribute_ids.isdisjoint(ids)
        shown = identities if is_compared else _stand_ins(identities)
        return NodeDevices(self._layout(bank, shown, reach), usage, identities)

    def of_new_node(
        self, pools: Sequence[DeviceSet], node: Node, allocatable: Mapping[str, int]
    ) -> NodeDevices:
        if (bank := self._banks.get(key := _encode(pools))) is None:
            bank = self._banks[key] = Bank([([pool], True) for pool in pools])
        return NodeDevices(self._layout(bank, (), self._reach(node, allocatable)))

    def unmetered(self, devices: NodeDevices) -> Collection[str]:
        """The extended resources of which the node has as much as its devices can give."""
        layout, served = devices.layout, self.asks.served
        return (
            ()
            if not layout.usable
            else served.keys() - layout.plugins
            if layout.plugins
            else served
        )

    def with_pods(self, devices: NodeDevices, pods: Iterable[PodClaims]) -> NodeDevices:
        """The node once it has allocated what it can of these pods' claims."""
        usage, seen = devices.usage, set[str]()
        for claims in pods:
            unallocated = [each for each in claims.unallocated if each.shared not in seen]
            if unallocated and not claims.problem:
                ask = self.asks.of(unallocated)
                outcome = self.outcome(self.offer(ask, self.layout_for(ask, devices)), usage)
                usage = usage.plus(outcome.usage.split(devices.layout.local.size)[0])
                seen.update(claims.shared)
        return devices._replace(usage=usage)

    def claims_now(self, shape: Shape, pod: Pod | None = None) -> PodClaims:
        """What a pod asks for as it is. Without `pod`, what one that is yet to be made would."""
        owned = self._state.claims_of[pod.name].values() if pod else ()
        own = {claim.entry: claim for claim in owned if not claim.deleting}
        name = pod.name if pod else ""
        entries = [self._entry(each, name, own.get(each.name)) for each in shape.device_claims]
        return self._made((*entries, *self._extended(shape, own.get(""))))

    def claims_once_moved(self, shape: Shape, pod: Pod) -> PodClaims:
        """What the pod's replacement would ask for, once the pod has gone."""
        entries = [self._entry(each, pod.name, is_gone=True) for each in shape.device_claims]
        return self._made((*entries, *self._extended(shape)))

    def unshared(self, claims: PodClaims) -> PodClaims:
        """The same needs, were each pod to have claims of its own."""
        return self._made(each._replace(shared="") for each in claims.unallocated)

    def freed_by(self, pods: Iterable[Pod]) -> Usage:
        """What the network would get back if these pods went."""
        state, claims = self._state, list[ResourceClaim]()
        for pod in pods:
            names = (each.claim for each in state.shape_of(pod).device_claims if each.claim)
            shared = filter(None, map(state.resource_claims.get, names))
            used = (*state.claims_of[pod.name].values(), *shared)
            claims += [claim for claim in used if claim.reserved_for == (pod.name,)]
        return self.network.usage_of(_held_by(claims)) if claims else UNUSED

    def _entry(
        self, entry: PodClaim, pod: str, own: ResourceClaim | None = None, is_gone: bool = False
    ) -> Entry:
        state = self._state
        if entry.template and own is None:
            if (template := state.claim_templates.get(entry.template)) is None:
                return DeviceMisfit(DeviceCause.NO_TEMPLATE, entry.name, detail=entry.template)
            return Unallocated(entry.name, template.spec)
        claim = own or state.resource_claims.get(entry.claim)
        if claim is None or claim.deleting or (is_gone and claim.owner == pod):
            return DeviceMisfit(DeviceCause.NO_CLAIM, entry.name, detail=entry.claim)
        if claim.allocation is None or (is_gone and claim.reserved_for == (pod,)):
            return Unallocated(entry.name, claim.spec, entry.claim)
        if len(claim.reserved_for) >= MOST_PODS_A_CLAIM and pod not in claim.reserved_for:
            return DeviceMisfit(DeviceCause.CLAIM_FULL, entry.name, detail=claim.name)
        terms = _terms_of(claim.allocation)
        return None if terms is None else Pin(entry.name, terms)

    def _extended(self, shape: Shape, own: ResourceClaim | None = None) -> Iterator[Entry]:
        """The claim that the scheduler makes for extended resources, if the pod requests any."""
        served = self.asks.served
        wanted = tuple(each for each in shape.requests.items() if each[0] in served and each[1])
        if own and own.allocation:
            terms = _terms_of(own.allocation)
            yield None if terms is None else Pin("", terms)
        elif wanted:
            yield Unallocated("", wanted)

    def _made(self, entries: Iterable[Entry]) -> PodClaims:
        key = tuple(entries)
        if (claims := self._claims.get(key)) is None:
            # A pod may list one claim under two entries.
            first = {each.shared or each.entry + "/": each for each in _unallocated(key[::-1])}
            unallocated = tuple(each for each in _unallocated(key) if each in first.values())
            claims = self._claims[key] = PodClaims(
                self,
                unallocated,
                self.asks.of(unallocated),
                tuple(each for each in key if isinstance(each, Pin)),
                next((each for each in key if isinstance(each, DeviceMisfit)), None),
                tuple(each.shared for each in unallocated if each.shared),
            )
        return claims

    def _reach(self, node: Node, allocatable: Mapping[str, int]) -> Reach:
        plugins = frozenset(
            name for name, n in allocatable.items() if n and name in self.asks.served
        )
        return Reach(*self.network.reached_by(node), plugins)

    def _layout(self, bank: Bank, identities: Identities, reach: Reach) -> Layout:
        if (layout := self._layouts.get(key := (bank, identities, reach))) is None:
            layout = self._layouts[key] = Layout(bank, identities, self.network.bank, reach)
        return layout


def _unallocated(entries: Iterable[Entry]) -> Iterator[Unallocated]:
    return (each for each in entries if isinstance(each, Unallocated))


def _held_by(claims: Iterable[ResourceClaim]) -> Iterator[AllocatedDevice]:
    return (each for claim in claims if claim.allocation for each in claim.allocation.devices)


def _terms_of(allocation: Allocation) -> Terms | None:
    if allocation.node:
        return ((Requirement(NODE_NAME, "In", (allocation.node,)),),)
    return allocation.node_terms


def _identities(state: State, pools: list[Pool], size: int) -> Identities:
    found: dict[str, list[str]] = {}
    start = 0
    for each in (each for pool in pools for each in pool.slices):
        for name, values in each.identities.items():
            found.setdefault(name, [""] * size)[start : start + len(values)] = values
        start += len(state.device_sets[each.device_set].content.devices)
    return tuple((name, tuple(values)) for name, values in found.items())


def _stand_ins(identities: Identities) -> Identities:
    """Values that are equal where the true ones are, which is all that a constraint asks."""
    given = {"": ""}
    return tuple(
        (name, tuple([given.setdefault(value, f"\0{len(given)}") for value in values]))
        for name, values in identities
    )
