"""The pools of devices that nodes publish, and what they show of their group's next node."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from events.apis import ApiStatus
from events.cluster import Node
from events.devices import (
    CLASS_RESOURCE,
    DEVICE_SOURCES,
    Counters,
    Device,
    DeviceSet,
    with_identities,
)
from events.entries import encode
from events.groups import Group
from events.shapes import Shape
from events.state import State
from events.templates import NodeTemplate
from services.scheduling.node_info import is_gpu_driver
from services.scheduling.slice_pools import Pool, pools_of

MOST_LEARNED_BYTES = 256 * 1024
"""As JSON. A template is one event, which must fit a NATS message."""
_WORST_FIRST = (ApiStatus.ABSENT, ApiStatus.FORBIDDEN, None, ApiStatus.FAILING, ApiStatus.SERVED)


def device_api_status(state: State) -> ApiStatus | None:
    """That of the worst of its resources. None until the watcher has looked at them all."""
    found = (state.apis.get(source) for source in DEVICE_SOURCES)
    return min((api.status if api else None for api in found), key=_WORST_FIRST.index)


def knows_devices(state: State) -> bool:
    """Whether the log has the cluster's devices and claims, if perhaps not their latest changes."""
    return device_api_status(state) in (ApiStatus.SERVED, ApiStatus.FAILING)


def needs_devices(state: State, shape: Shape) -> bool:
    """By a claim, or by an extended resource that a DeviceClass may serve."""
    return bool(shape.device_claims) or any(
        each.extended_resource in shape.requests or CLASS_RESOURCE + each.name in shape.requests
        for each in state.device_classes.values()
    )


def devices_on(state: State, node: str) -> list[DeviceSet]:
    """The node's complete pools, as another node of its kind would publish them."""
    pools = pools_of(state, state.slices_on[node].values())
    return [_on_any_node(state, pool) for pool in pools if pool.is_complete]


def awaited_drivers(state: State, node: str, expected: Iterable[DeviceSet]) -> list[str]:
    """The drivers that have yet to complete a pool on the node."""
    missing, begun = Counter(pool.driver for pool in expected if pool.devices), []
    for pool in pools_of(state, state.slices_on[node].values()):
        if not pool.is_complete:
            begun.append(pool.driver)
        elif any(state.device_sets[each.device_set].content.devices for each in pool.slices):
            missing[pool.driver] -= 1
    return list(dict.fromkeys((*+missing, *begun)))


def gpus_in(pools: Iterable[DeviceSet]) -> dict[str, int]:
    """By driver. A partitioned GPU is one counter set."""
    gpus = Counter[str]()
    for pool in pools:
        if is_gpu_driver(pool.driver):
            whole = sum(not device.consumes for device in pool.devices)
            gpus[pool.driver] += whole + len(pool.shared_counters)
    return dict(+gpus)


def learn_devices(state: State, group: Group, nodes: Sequence[Node]) -> tuple[DeviceSet, ...]:
    """Each driver's pools, from the node that has most of its devices: another may have lost one.

    A driver that none of these nodes shows may only be restarting. It is forgotten if the group's
    template has changed, or once no DeviceClass names it, which is when it has been uninstalled.
    """
    known = state.verdicts.of(group.name).learned
    remembered = _remembered(group, known)
    if not ((remembered or state.resource_slices) and knows_devices(state)):
        return tuple(remembered)
    shown: dict[str, list[list[DeviceSet]]] = {}
    for node in nodes:
        pools = devices_on(state, node.name)
        for driver in dict.fromkeys(pool.driver for pool in pools):
            shown.setdefault(driver, []).append([pool for pool in pools if pool.driver == driver])
    lasting = remembered if known and known.declared == group.template else []
    learned: list[DeviceSet] = []
    for driver, by_node in shown.items():
        best, before = max(by_node, key=_health), [p for p in lasting if p.driver == driver]
        # A fault that was learned from the last node would keep the group from growing for good.
        learned += before if len(by_node) == 1 and _is_impaired(best, before) else best
    selectors = [text for each in state.device_classes.values() for text in each.selectors]
    learned += [
        pool
        for pool in lasting
        if pool.driver not in shown and any(pool.driver in text for text in selectors)
    ]
    # Slices are listed in the order of their last change, and a new order is no news.
    if len(learned) == len(remembered) and all(pool in remembered for pool in learned):
        return tuple(remembered)
    return tuple(learned) if len(encode(learned)) <= MOST_LEARNED_BYTES else ()


def _remembered(group: Group, learned: NodeTemplate | None) -> list[DeviceSet]:
    """What each driver has published, unless the group has since declared something else of it."""
    if learned is None or not learned.devices:
        return []
    now, then = group.template.devices, learned.declared.devices
    changed = {pool.driver for pool in (*now, *then) if (pool in now) != (pool in then)}
    return [pool for pool in learned.devices if pool.driver not in changed]


def next_devices(group: Group, learned: NodeTemplate | None) -> tuple[DeviceSet, ...]:
    remembered = _remembered(group, learned)
    shown = {pool.driver for pool in remembered}
    return (*remembered, *(pool for pool in group.template.devices if pool.driver not in shown))


def _health(pools: Iterable[DeviceSet]) -> tuple[int, int]:
    devices = [device for pool in pools for device in pool.devices]
    return len(devices), sum(not device.taints for device in devices)


def _is_impaired(pools: list[DeviceSet], before: list[DeviceSet]) -> bool:
    """Whether these are the same devices as before, but fewer, or with taints."""
    known = {device.name: device.capacity for pool in before for device in pool.devices}
    devices = (device for pool in pools for device in pool.devices)
    are_same = all(known.get(device.name) == device.capacity for device in devices)
    return are_same and _health(pools) < _health(before)


def _on_any_node(state: State, pool: Pool) -> DeviceSet:
    """Identities get stand-ins that are equal where they were, and faults lose their taints."""
    contents = [(state.device_sets[each.device_set].content, each) for each in pool.slices]
    contents.sort(key=lambda pair: [device.name for device in pair[0].devices[:1]])
    stand_ins = {"": ""}
    devices: list[Device] = []
    counters: Counters = {}
    for content, each in contents:
        identities = {
            name: tuple(stand_ins.setdefault(v, f"unknown-{len(stand_ins)}") for v in values)
            for name, values in each.identities.items()
        }
        devices += with_identities(content, identities).devices
        counters |= content.shared_counters
    if any(device.taints for device in devices):
        common = tuple(t for t in devices[0].taints if all(t in each.taints for each in devices))
        devices = [replace(device, taints=common) for device in devices]
    return DeviceSet(pool.driver, tuple(devices), counters)
