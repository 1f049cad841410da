"""What a pod asks for: its claims, with their classes looked up and their selectors compiled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from events.devices import CLASS_RESOURCE, ClaimSpec, DeviceConstraint, DeviceRequest, ExactRequest
from events.reasons import DeviceCause, DeviceMisfit
from events.state import State
from services.common.caching import cached_property
from services.common.clock import LONG_AGO
from services.scheduling.matching import Terms

if TYPE_CHECKING:
    from services.scheduling.devices.inventory import Inventory
    from services.scheduling.devices.selectors import CelSelector

MOST_DEVICES_A_CLAIM = 32
MOST_PODS_A_CLAIM = 256
MOST_STEPS_TO_COMPILE = 150_000
"""For all of a pod's selectors."""

Extended = tuple[tuple[str, int], ...]
"""A pod's requests for the extended resources that DeviceClasses serve."""


class Alternative(NamedTuple):
    """One way to meet a request."""

    name: str
    exact: ExactRequest
    selectors: tuple[CelSelector, ...]
    """The class's, and then the request's."""
    constraints: tuple[int, ...]
    """Those of the `Ask` that apply to its devices."""

    def misfit(self, cause: DeviceCause, selector: str = "", detail: str = "") -> DeviceMisfit:
        return DeviceMisfit(cause, "", self.name, self.exact.device_class, selector, detail)


class Request(NamedTuple):
    """One request, of the claim with this number."""

    claim: int
    alternatives: tuple[Alternative, ...]
    resource: str = ""
    """The extended resource that it stands for. A node with a device plugin for that waives it."""


@dataclass(frozen=True, eq=False)
class Ask:
    """The claims that are allocated together for one pod. `Asks` makes equal ones once."""

    requests: tuple[Request, ...]
    constraints: tuple[DeviceConstraint, ...]
    selectors: frozenset[CelSelector]
    needs_sizing: bool
    """Whether it asks for `All`, or could come to more devices than a claim can hold."""
    unmet: Misfit | None
    """A request that names no class that exists."""

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.words for each in self.selectors))

    @cached_property
    def problem(self) -> Misfit | None:
        """Why no node could allocate it, whatever its devices. This compiles its selectors."""
        if self.unmet:
            return self.unmet
        is_too_long = sum(each.steps_to_compile for each in self.selectors) > MOST_STEPS_TO_COMPILE
        for claim, alternatives, _ in self.requests:
            for each in alternatives:
                if is_too_long:
                    return Misfit(claim, each.misfit(DeviceCause.TOO_COSTLY))
                for selector in each.selectors:
                    if selector.failure:
                        cause, detail = selector.failure
                        return Misfit(claim, each.misfit(cause, selector.expression, detail))
        return None


class Misfit(NamedTuple):
    """Why the claim with this number in an `Ask` cannot be allocated."""

    claim: int
    why: DeviceMisfit


class Pin(NamedTuple):
    """A claim that is allocated already, and the nodes that reach its devices."""

    entry: str
    nodes: Terms


class Unallocated(NamedTuple):
    """A claim that is allocated once its pod has a node."""

    entry: str
    spec: str | Extended
    """The hash of what it asks for, unless it is the claim that the scheduler itself makes."""
    shared: str = ""
    """The claim's name, if other pods may use it too. The first of them allocates it for all."""


@dataclass(frozen=True, eq=False, slots=True)
class PodClaims:
    """A pod's claims. `Inventory` makes equal ones once."""

    inventory: Inventory
    unallocated: tuple[Unallocated, ...]
    ask: Ask
    pins: tuple[Pin, ...]
    missing: DeviceMisfit | None
    """A claim or a template that the pod cannot have."""
    shared: tuple[str, ...]
    """The names of the `unallocated` claims that other pods may use too."""

    @property
    def problem(self) -> DeviceMisfit | None:
        """Why no node could give the pod its claims, whatever its devices."""
        return self.missing or (self.ask.problem and named(self.ask.problem, self.unallocated))


def named(misfit: Misfit, claims: tuple[Unallocated, ...]) -> DeviceMisfit:
    return replace(misfit.why, claim=claims[misfit.claim].entry)


class Asks:
    """Makes each ask and each selector once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.served = _classes_by_resource(state)
        """The DeviceClass that serves each extended resource."""
        self._asks: dict[tuple[str | Extended, ...], Ask] = {}
        self._selectors: dict[str, CelSelector] = {}

    def of(self, claims: Iterable[Unallocated]) -> Ask:
        specs = tuple(claim.spec for claim in claims)
        if (ask := self._asks.get(specs)) is None:
            ask = self._asks[specs] = self._ask(specs)
        return ask

    def _spec(self, spec: str | Extended) -> ClaimSpec:
        if isinstance(spec, str):
            return self._state.claim_specs[spec].spec
        ways = ((name, ExactRequest(self.served[name], count=count)) for name, count in spec)
        return ClaimSpec(tuple(DeviceRequest(name, (way,)) for name, way in ways))

    def _ask(self, specs: tuple[str | Extended, ...]) -> Ask:
        requests, constraints = list[Request](), list[DeviceConstraint]()
        for claim, spec in enumerate(map(self._spec, specs)):
            numbered = list(enumerate(spec.constraints, len(constraints)))
            constraints += spec.constraints
            for request in spec.requests:
                ways = (self._alternative(request.name, e, numbered) for e in request.alternatives)
                resource = "" if isinstance(specs[claim], str) else request.name
                requests.append(Request(claim, tuple(ways), resource))
        every = [each for request in requests for each in request.alternatives]
        counts = [each.exact.count for each in every]
        return Ask(
            tuple(requests),
            tuple(constraints),
            frozenset(selector for each in every for selector in each.selectors),
            None in counts or sum(filter(None, counts)) > MOST_DEVICES_A_CLAIM,
            next(self._unmet(requests), None),
        )

    def _alternative(
        self, request: str, exact: ExactRequest, constraints: list[tuple[int, DeviceConstraint]]
    ) -> Alternative:
        name = f"{request}/{exact.name}" if exact.name else request
        device_class = self._state.device_classes.get(exact.device_class)
        expressions = (*(device_class.selectors if device_class else ()), *exact.selectors)
        applying = (
            number
            for number, each in constraints
            if not each.requests or request in each.requests or name in each.requests
        )
        return Alternative(name, exact, tuple(map(self._selector, expressions)), tuple(applying))

    def _selector(self, expression: str) -> CelSelector:
        from services.scheduling.devices.selectors import CelSelector

        if expression not in self._selectors:
            self._selectors[expression] = CelSelector(expression)
        return self._selectors[expression]

    def _unmet(self, requests: list[Request]) -> Iterator[Misfit]:
        for claim, alternatives, _ in requests:
            if not alternatives:
                yield Misfit(claim, DeviceMisfit(DeviceCause.UNSUPPORTED))
            for each in alternatives:
                if each.exact.device_class not in self._state.device_classes:
                    yield Misfit(claim, each.misfit(DeviceCause.NO_CLASS))


def _classes_by_resource(state: State) -> dict[str, str]:
    """Of the classes that name one resource, the newest serves it."""
    classes = state.device_classes.values()
    naming = [each for each in classes if each.extended_resource]
    naming.sort(key=lambda each: each.created or LONG_AGO)
    implied = {CLASS_RESOURCE + each.name: each.name for each in classes}
    return implied | {each.extended_resource: each.name for each in naming}
