"""What a redacted export keeps of devices.

A selector is a program that can take any text apart, so no pseudonym would give it the same answer.
Selectors therefore stay, and so does the description of the hardware that they read.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from events.devices import DeviceSet, ResourceSlice
from events.reasons import DeviceCause

KEPT_FIELDS = frozenset(
    """
    AllocatedDevice.consumed AllocatedDevice.device DeviceConstraint.attribute
    Device.attributes Device.capacity Device.consumes Device.name Device.request_policies
    DeviceSet.shared_counters ExactRequest.capacity
    """.split()  # noqa: SIM905
)
SELECTOR_FIELDS = ("DeviceClass.selectors", "DeviceMisfit.selector", "ExactRequest.selectors")
KEPT_DETAILS = (
    DeviceCause.CAPACITY,
    DeviceCause.CONSTRAINT,
    DeviceCause.NO_ATTRIBUTE,
    DeviceCause.UNSUPPORTED,
)
"""The causes whose `detail` comes from a selector or a device's description."""

_LITERAL = re.compile(r"""(?<=['"])[^'"]+(?=['"])""")
_BEFORE_A_DRIVER = re.compile(r"\AGPUs of type |\Adeviceclass\.resource\.kubernetes\.io/")


@dataclass
class DeviceNames:
    """The drivers' names, which stay, and the devices' identities, which are hidden everywhere."""

    drivers: set[str] = field(default_factory=set)
    identities: set[str] = field(default_factory=set)

    def see(self, pools: Iterable[DeviceSet], slices: Iterable[ResourceSlice] = ()) -> None:
        self.drivers.update(pool.driver for pool in pools)
        for each in slices:
            self.identities.update(*each.identities.values())

    def is_driver(self, text: str) -> bool:
        return bool(self.drivers) and _BEFORE_A_DRIVER.sub("", text) in self.drivers

    def without_identities(self, selector: str, hide: Callable[[str], str]) -> str:
        return _LITERAL.sub(lambda it: hide(it[0]) if it[0] in self.identities else it[0], selector)
