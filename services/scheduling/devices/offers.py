"""Which of a node's devices could serve each request of a pod, were they all free."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from events.devices import Device, RequestPolicy
from events.reasons import DeviceCause, DeviceMisfit
from services.scheduling.devices.claims import Alternative, Ask
from services.scheduling.devices.pools import Bank, Layout, Usage, bits
from services.scheduling.matching import untolerated

if TYPE_CHECKING:
    from services.scheduling.devices.selectors import CelSelector, Failure

MOST_STEPS = 300_000
"""For all of a pod's selectors, on all of a node's devices."""
STEPS_A_DEVICE = 4
_BLOCKING = ("NoSchedule", "NoExecute")

Answers = dict[tuple[Bank, "CelSelector"], dict[int, "bool | Failure"]]
"""What each selector has said of a bank's devices."""


class Candidates(NamedTuple):
    """The devices that one alternative of a request could use."""

    alternative: Alternative
    selected: int
    """Those that meet its selectors, and have the capacity that it requests."""
    devices: int
    """Those of them whose taints it tolerates."""
    failures: dict[int, DeviceMisfit]
    """The devices on which a selector fails."""
    failing: int
    amounts: dict[int, tuple[int, ...]]
    """What it would consume of each shareable device, as in `Usage.shares`."""
    tests: list[tuple[DeviceMisfit, int]]
    """Each test in turn, and the devices that pass it and all before it."""


class Offer:
    """What one layout has for one ask."""

    def __init__(self, ask: Ask, layout: Layout, answers: Answers) -> None:
        self.ask, self.layout, self._answers = ask, layout, answers
        self.steps = 0
        """What it takes to make the offer, had no selector been tried before."""
        self._tried_on: dict[CelSelector, int] = {}
        self.requests = [tuple(map(self._candidates, each.alternatives)) for each in ask.requests]
        every = [each for alternatives in self.requests for each in alternatives]
        self.wanted = 0
        for each in every:
            self.wanted |= each.selected
        self.uses_network = any((c.selected | c.failing) >> layout.local.size for c in every)
        self.alike = [self._by_value(each.attribute) for each in ask.constraints]
        """For each constraint, and each device with its attribute, the devices with that value."""
        self.with_attribute = tuple(sum(1 << number for number in each) for each in self.alike)
        self.twins = self._twins(every)
        """For each device, those that no request or constraint can tell from it."""
        # Which of its errors a search meets depends on the order of the devices.
        is_symmetric = not (ask.needs_sizing or any(each.failing for each in every))
        self._twin_sets = list(dict.fromkeys(self.twins.values())) if is_symmetric else None
        self._is_simple = not self.wanted & (layout.partitions | layout.shareable)

    def likeness(self, usage: Usage) -> Hashable:
        """The same for usages that differ only in which twins they hold, and so fit alike."""
        if self._twin_sets is None or not self._is_simple:
            return usage
        taken = usage.taken
        return tuple([(taken & twins).bit_count() for twins in self._twin_sets])

    def _candidates(self, alternative: Alternative) -> Candidates:
        layout, exact = self.layout, alternative.exact
        devices, tests = layout.usable, list[tuple[DeviceMisfit, int]]()
        failures: dict[int, DeviceMisfit] = {}
        for selector in alternative.selectors:
            for number, answer in self._tried(selector, devices):
                if answer is not True:
                    devices &= ~(1 << number)
                if not isinstance(answer, bool):
                    cause, detail = answer
                    failures[number] = alternative.misfit(cause, selector.expression, detail)
            tests.append((alternative.misfit(DeviceCause.SELECTOR, selector.expression), devices))
        self.steps += STEPS_A_DEVICE * devices.bit_count()
        amounts: dict[int, tuple[int, ...]] = {}
        for number in bits(devices if exact.capacity else devices & layout.shareable):
            consumed = _consumption(layout.slot(number).device, exact.capacity)
            if isinstance(consumed, str):
                devices &= ~(1 << number)
                tests.append((alternative.misfit(DeviceCause.CAPACITY, detail=consumed), devices))
            elif layout.shareable >> number & 1:
                amounts[number] = (*consumed, 1)
        selected = devices
        for number in bits(selected):
            taints = (t for t in layout.slot(number).device.taints if t.effect in _BLOCKING)
            if taint := untolerated(exact.tolerations, taints):
                devices &= ~(1 << number)
                tests.append((alternative.misfit(DeviceCause.TAINT, detail=taint.key), devices))
        failing = sum(1 << number for number in failures)
        return Candidates(alternative, selected, devices, failures, failing, amounts, tests)

    def _tried(self, selector: CelSelector, devices: int) -> Iterator[tuple[int, bool | Failure]]:
        from services.scheduling.devices.selectors import Failure

        layout, size = self.layout, self.layout.local.size
        before = self._tried_on.get(selector, 0)
        self._tried_on[selector] = before | devices
        self.steps += selector.steps * (devices & ~before).bit_count() + devices.bit_count()
        if self.steps > MOST_STEPS:
            yield from ((number, Failure(DeviceCause.TOO_COSTLY)) for number in bits(devices))
            return
        reads_identity = not layout.identity_ids.isdisjoint(selector.words)
        local = {} if reads_identity else self._answers.setdefault((layout.local, selector), {})
        network = self._answers.setdefault((layout.network, selector), {})
        for number in bits(devices):
            answers, key = (local, number) if number < size else (network, number - size)
            if (answer := answers.get(key)) is None:
                driver, device, *_ = layout.slot(number)
                if reads_identity:
                    attributes = layout.identities_of(number) | device.attributes
                    device = replace(device, attributes=attributes)
                answer = answers[key] = selector.matches(driver, device)
            yield number, answer

    def _by_value(self, attribute: str) -> dict[int, int]:
        self.steps += STEPS_A_DEVICE * self.wanted.bit_count()
        values = {number: self.layout.attribute(number, attribute) for number in bits(self.wanted)}
        sets = _grouped(values)
        return {number: sets[number] for number, value in values.items() if value is not None}

    def _twins(self, every: list[Candidates]) -> dict[int, int]:
        self.steps += (len(every) + len(self.alike)) * self.wanted.bit_count()
        layout = self.layout

        def traits(number: int) -> object:
            if layout.shareable >> number & 1:
                return number
            bit = 1 << number
            uses = ((c.selected & bit, c.devices & bit, c.failing & bit) for c in every)
            values = (each.get(number) for each in self.alike)
            draws = layout.slot(number).draws, number < layout.local.size
            return draws, *(tuple(map(bool, each)) for each in uses), *values

        return _grouped({number: traits(number) for number in bits(self.wanted)})


def _grouped(values: Mapping[int, object]) -> dict[int, int]:
    """For each device, the set of those with the same value."""
    sets: dict[object, int] = {}
    for number, value in values.items():
        sets[value] = sets.get(value, 0) | 1 << number
    return {number: sets[value] for number, value in values.items()}


def _consumption(device: Device, requested: Mapping[str, int]) -> list[int] | str:
    """What a request takes of each of the device's capacities, or one that cannot give as much."""
    for name in requested:
        if name not in device.capacity:
            return name
    amounts = []
    for name, whole in device.capacity.items():
        amount = _rounded(requested.get(name), whole, device.request_policies.get(name))
        if amount is None or amount > whole:
            return name
        amounts.append(amount)
    return amounts


def _rounded(requested: int | None, whole: int, policy: RequestPolicy | None) -> int | None:
    """None if the policy allows no amount as large."""
    if requested is None:
        return whole if policy is None or policy.default is None else policy.default
    if policy is None:
        return requested
    if policy.valid_values:
        return next((each for each in policy.valid_values if each >= requested), None)
    least = policy.min or 0
    amount = max(least, requested)
    if policy.step:
        amount += (least - amount) % policy.step
    return amount if policy.max is None or amount <= policy.max else None
