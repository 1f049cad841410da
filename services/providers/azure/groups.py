"""A scale set and its machines, in Tidemark's terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from events.groups import Group, Machine, MachinePhase, SpotShare, Veto, VetoKind
from services.providers.azure import templates
from services.providers.azure.api import UnreadableScaleSet, in_words
from services.providers.azure.sizes import Size
from services.providers.azure.wire import ScaleSet, Vm
from services.providers.cloud.errors import Malformed

UPGRADER = "Azure's upgrade"
EVICTED = "evicted"
BALANCING_IGNORES = (
    "agentpool",
    "kubernetes.azure.com/agentpool",
    "kubernetes.azure.com/consolidated-additional-properties",
    "kubernetes.azure.com/node-image-version",
    "aksEngineVersion",
    "creationSource",
    "poolName",
    "resourceNameSuffix",
)

_RESOURCE_GROUP = re.compile(r"(?<=/resourceGroups/)[^/]+", re.IGNORECASE)
_PROFILE_TIME = "%m/%d/%Y %I:%M:%S %p %z"


@dataclass(frozen=True)
class ObservedGroup:
    """A scale set as it was described, with the machines that were listed for it."""

    scale_set: ScaleSet
    vms: tuple[Vm, ...]
    uncounted: frozenset[str] = frozenset()
    """The machines that are being deleted, and for which the capacity is known to have fallen."""

    @property
    def staying(self) -> list[Vm]:
        return [vm for vm in self.vms if not vm.is_going]

    @property
    def going(self) -> set[str]:
        return {vm.key for vm in self.vms if vm.is_going}

    @property
    def count(self) -> int:
        """The capacity, without the machines that are being deleted.

        Azure may lower the capacity as a deletion begins, or only as it ends. It has also been
        known to report a capacity of 0 for a full scale set, so the machines bound the count.
        """
        capacity, staying = self.scale_set.capacity, len(self.staying)
        return max(min(capacity, staying), capacity - self.perhaps_counted, self._kept)

    @property
    def perhaps_counted(self) -> int:
        """How many machines are being deleted, for which the capacity may be yet to fall."""
        return len(self.vms) - len(self.staying) - len(self.uncounted)

    @property
    def is_over_capacity(self) -> bool:
        """Azure has yet to act on someone's lower capacity, cannot, or reports a wrong one."""
        return self.scale_set.capacity < self._kept

    @property
    def _kept(self) -> int:
        """How many machines stay, without any that could be an overprovisioned spare."""
        has_spares = self.scale_set.properties.overprovision
        return sum(not (has_spares and vm.is_coming) for vm in self.staying)

    def capacity_for(self, count: int) -> int:
        """The capacity that makes `count`, whether or not it still counts deleted machines."""
        # Building on a capacity that is too low would have Azure pick machines to delete.
        base = len(self.vms) if self.is_over_capacity else self.scale_set.capacity
        return base + count - self.count

    @property
    def is_unsettled(self) -> bool:
        is_moving = self.scale_set.is_busy or any(vm.is_coming or vm.is_going for vm in self.vms)
        return is_moving or self.scale_set.capacity != len(self.vms)

    @property
    def vetoes(self) -> tuple[Veto, ...]:
        """The vetoes that need no further call. An automatic upgrade is reported nowhere else."""
        scale_set = self.scale_set
        if (
            scale_set.upgrades_itself
            and scale_set.is_busy
            and any(map(self._differs, self.staying))
        ):
            detail = f"its upgrade policy is {scale_set.properties.upgrade_policy.mode}"
            return (Veto(VetoKind.ROLLOUT, f"{detail}, and it has a new model", UPGRADER),)
        return ()

    def find(self, uids: Mapping[str, str]) -> dict[str, Vm]:
        """Those of the machines that stay. Azure can give a deleted machine's name to a new one."""
        named = {vm.key: vm for vm in self.staying if vm.key in uids}
        return {name: vm for name, vm in named.items() if uids[name] in ("", vm.properties.vm_id)}

    def group(self, bounds: tuple[int, int], size: Size, vetoes: tuple[Veto, ...] = ()) -> Group:
        scale_set = self.scale_set
        zones = templates.zones_of(scale_set) if len(scale_set.zones) > 1 else ()
        policy = scale_set.properties.resiliency_policy.automatic_zone_rebalancing_policy
        is_rolling = any(each.kind is VetoKind.ROLLOUT for each in vetoes)
        return Group(
            scale_set.key,
            *bounds,
            count=self.count,
            template=templates.node_template(scale_set, size),
            options=templates.group_options(scale_set),
            tags=templates.group_tags(scale_set),
            zones=zones if policy.enabled else (),
            launch_zones=() if policy.enabled else zones,
            vetoes=vetoes if is_rolling else self.vetoes + vetoes,
            spot=spot_share(scale_set),
            balancing_ignores=BALANCING_IGNORES,
        )

    def machines(self, group: Group) -> list[Machine]:
        # Where Azure applies new models itself, Tidemark's roller must not take up what it left.
        is_rolling = any(each.kind is VetoKind.ROLLOUT for each in group.vetoes)
        shows_outdated = is_rolling or not self.scale_set.upgrades_itself
        return [self._machine(vm, shows_outdated and self._differs(vm)) for vm in self.vms]

    def is_spot(self, vm: Vm) -> bool:
        if self.scale_set.is_flexible:
            return vm.properties.priority not in ("", "Regular")
        return spot_share(self.scale_set) is not None

    def protection(self, vm: Vm) -> str:
        policy = vm.properties.protection_policy
        if policy.protect_from_scale_set_actions:
            return "protection from scale set actions"
        if policy.protect_from_scale_in:
            return "protection from scale-in"
        # Only an operator deallocates such a machine, and does so to keep its disks.
        is_parked = _is_deallocated(vm) and vm.properties.provisioning_state != "Failed"
        return "been deallocated" if is_parked and not self.is_spot(vm) else ""

    def _machine(self, vm: Vm, outdated: bool) -> Machine:
        is_evicted = self.is_spot(vm) and _is_deallocated(vm)
        failure = _failure(vm) or ("Azure evicted and deallocated it" if is_evicted else "")
        return Machine(
            vm.key,
            self.scale_set.key,
            uid=vm.properties.vm_id,
            phase=_phase(vm, has_failed=bool(failure)),
            # As Azure's cloud controller manager spells it.
            provider_id="azure://" + _RESOURCE_GROUP.sub(lambda name: name[0].lower(), vm.id),
            zone=templates.zone_name(self.scale_set, vm.zones[0]) if vm.zones else "",
            outdated=outdated,
            failure=failure,
            notice=EVICTED if is_evicted and not _failure(vm) else "",
            protection=self.protection(vm),
        )

    def _differs(self, vm: Vm) -> bool:
        """What is not known counts as the same, since no machine is replaced on a doubt."""
        if not self.scale_set.is_flexible:
            return not vm.properties.latest_model_applied
        profile, size = self.scale_set.profile, vm.properties.hardware_profile.vm_size.lower()
        images = {each.storage_profile.image_reference.name for each in (profile, vm.properties)}
        made_from, current = _profile_time(vm), profile.time_created
        return (
            len(images - {""}) > 1
            or size not in ("", *map(str.lower, self.scale_set.sizes))
            # The machine's tag leaves out the fraction of a second.
            or bool(made_from and current and _aware(current) - made_from > timedelta(seconds=1))
        )


class Uncounted:
    """Remembers the deletions for which a capacity was seen to fall.

    Once the capacity is raised again, one reading cannot tell them from a machine that is yet to
    be listed. A process that missed the fall reads too low a count until then, and may add one.
    """

    def __init__(self) -> None:
        self._by_group: dict[str, frozenset[str]] = {}

    def observe(self, scale_set: ScaleSet, vms: tuple[Vm, ...]) -> ObservedGroup:
        going = frozenset(vm.properties.vm_id or vm.key for vm in vms if vm.is_going)
        known = self._by_group.pop(scale_set.key, frozenset())
        if scale_set.capacity <= len(vms) - len(going):
            known |= going
        # A stale list may still show such a machine as staying, so it is kept while it is listed.
        if known := known & {vm.properties.vm_id or vm.key for vm in vms}:
            self._by_group[scale_set.key] = known
        return ObservedGroup(scale_set, vms, known & going)


def check(scale_set: ScaleSet) -> None:
    if isinstance(scale_set, UnreadableScaleSet):
        raise Malformed(f"Azure's description of it is unreadable: {scale_set.why}.")
    if scale_set.sku is None or scale_set.properties.virtual_machine_profile is None:
        raise Malformed(
            "it has no scaling profile, so Azure cannot make machines for it. Attach one."
        )


def spot_share(scale_set: ScaleSet) -> SpotShare | None:
    if scale_set.profile.priority in ("", "Regular"):
        return None
    if (mix := scale_set.properties.priority_mix_policy) is None:
        return SpotShare()
    percent = 100 - mix.regular_priority_percentage_above_base
    return SpotShare(percent, mix.base_regular_priority_count) if 0 < percent <= 100 else None


def _phase(vm: Vm, *, has_failed: bool) -> MachinePhase:
    if vm.is_going:
        return MachinePhase.GOING
    if has_failed:
        return MachinePhase.FAILED
    return MachinePhase.COMING if vm.is_coming else MachinePhase.RUNNING


def _failure(vm: Vm) -> str:
    """A running machine is also Failed after any failed update, such as of a disk."""
    view = vm.properties.instance_view
    is_down = bool(view.statuses) and view.power not in ("running", "starting")
    if vm.properties.provisioning_state != "Failed" or not is_down:
        return ""
    return in_words(view.failure) if view.failure else "Azure could not provision it"


def _is_deallocated(vm: Vm) -> bool:
    return not vm.is_coming and vm.properties.instance_view.power in ("deallocating", "deallocated")


def _profile_time(vm: Vm) -> datetime | None:
    text = vm.tags.virtual_machine_profile_time_created if vm.tags else ""
    try:
        return _aware(datetime.strptime(text, _PROFILE_TIME))  # noqa: DTZ007
    except ValueError:
        return None


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
