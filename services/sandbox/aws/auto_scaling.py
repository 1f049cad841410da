"""Auto Scaling's own work: it converges each group on its count, and keeps the zones even."""

import asyncio
import json
import random
from collections.abc import Callable, Sequence
from datetime import datetime

from services.sandbox.aws import describe
from services.sandbox.aws.model import Cause, CountWrite, Group, Image, Instance, Termination


class AutoScaling:
    """Launches and terminates the instances of every group, and records what it did."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        *,
        now: Callable[[], datetime],
        rng: random.Random,
        pods_on: Callable[[str], Sequence[str]],
        on_node: Callable[[Instance], None],
    ) -> None:
        self.groups: dict[str, Group] = {}
        self.configurations: dict[str, Image] = {}
        self.terminations: list[Termination] = []
        self.writes: list[CountWrite] = []
        self.on_change: list[Callable[[Group], None]] = []
        self.on_termination: list[Callable[[Termination], None]] = []
        self.clock = loop.time
        self._now = now
        self._rng = rng
        self._pods_on = pods_on
        self._on_node = on_node
        self._last_caller: dict[str, str] = {}
        self._waiting: set[tuple[str, str]] = set()
        self._loop = loop

    def changed(self, group: Group) -> None:
        """Call this after changing a group in any way."""
        group.described.set(self.clock(), describe.group(group))
        if len(group.counted) >= group.desired:
            group.failed_zones.clear()
        if len(group.counted) != group.desired:
            self._once(group.behaviour.react_s, self._converge, group)
        elif _uneven(group):
            self._once(group.behaviour.rebalance_s, self._rebalance, group)
        for callback in self.on_change:
            callback(group)

    def set_count(self, group: Group, count: int, caller: str, instance: str = "") -> None:
        """The last write wins."""
        write = CountWrite(self.clock(), group.name, caller, group.desired, count, instance)
        self.writes.append(write)
        group.desired, group.scaled_at, self._last_caller[group.name] = count, write.at, caller
        self.changed(group)

    def populate(self, group: Group) -> None:
        """Fill a group at once, as if it had been so for a long time."""
        while len(group.counted) < group.desired:
            instance = self._make(group, _emptiest(group))
            instance.state, group.instances[instance.id] = "InService", instance
            self._join(instance)
        group.warm += [self._make(group, "") for _ in range(group.warm_size - len(group.warm))]
        self.changed(group)

    def launch(self, group: Group, *, surplus: bool = False) -> Instance | None:
        behaviour = group.behaviour
        if "Launch" in group.suspended:
            return None
        zone = _emptiest(group)
        if behaviour.launch_error and zone in behaviour.failing_zones:
            group.failed_zones.append(zone)
            failure = {"StatusCode": "Failed", "StatusMessage": behaviour.launch_error}
            self._log(group, zone, "Launching a new EC2 instance.", **failure)
            return None
        instance = self._from_warm_pool(group) or self._make(group, "")
        instance.zone, instance.surplus = zone, surplus
        instance.state = "Pending:Wait" if behaviour.hook_s else "Pending"
        group.instances[instance.id] = instance
        self._log(group, zone, f"Launching a new EC2 instance: {instance.id}")
        self._later(behaviour.in_service_s + behaviour.hook_s, self._serve, instance)
        if not (instance.broken or behaviour.never_joins):
            self._later(behaviour.join_s, self._join, instance)
        self.changed(group)
        return instance

    def terminate(
        self, instance: Instance, cause: Cause, caller: str = "", *, lowered: bool = False
    ) -> None:
        """`lowered` says that the count has just been decremented for this instance."""
        if instance.state.startswith("Terminat"):
            return
        group, behaviour = instance.group, instance.group.behaviour
        pods = tuple(self._pods_on(instance.node)) if instance.joined else ()
        ended = Termination(self.clock(), instance, cause, caller, pods)
        self.terminations.append(ended)
        instance.state = "Terminating:Wait" if behaviour.hook_s else "Terminating"
        instance.life += 1
        told = {"StatusCode": "InProgress", "Cause": _cause(instance, cause, lowered)}
        self._log(group, instance.zone, f"Terminating EC2 instance: {instance.id}", **told)
        self._later(behaviour.hook_s + behaviour.shutdown_s, self._leave, instance)
        reused = group.reuses and len(group.counted) >= group.desired and cause is not Cause.LOST
        unlist = self._return_to_pool if reused else self._unlist
        self._later(behaviour.hook_s + behaviour.unlist_s, unlist, instance)
        self.changed(group)
        for callback in self.on_termination:
            callback(ended)

    def interrupt(self, instance: Instance, notice_s: float = 120) -> None:
        instance.group.notices[instance.id] = self.clock()
        self._later(notice_s, lambda interrupted: self.terminate(interrupted, Cause.LOST), instance)

    def _converge(self, group: Group) -> None:
        while len(group.counted) < group.desired:
            if not self.launch(group):
                if "Launch" not in group.suspended:
                    self._once(group.behaviour.retry_s, self._retry, group)
                return
        while sum(not each.surplus for each in group.counted) > group.desired:
            if not (victim := self._victim(group)):
                return
            self.terminate(victim, Cause.SCALE_IN, self._last_caller.get(group.name, ""))

    def _retry(self, group: Group) -> None:
        self._converge(group)

    def _rebalance(self, group: Group) -> None:
        due = len(group.counted) == group.desired and _uneven(group) and self._victim(group)
        if due and (instance := self.launch(group, surplus=True)):
            ready_s = group.behaviour.in_service_s + group.behaviour.hook_s
            self._later(ready_s, self._finish_rebalance, instance)

    def _finish_rebalance(self, instance: Instance) -> None:
        group, instance.surplus = instance.group, False
        if len(group.counted) > group.desired and (victim := self._victim(group)):
            self.terminate(victim, Cause.REBALANCE, self._last_caller.get(group.name, ""))

    def _victim(self, group: Group) -> Instance | None:
        """The fullest zone comes first, and only then the policy. Pods count for nothing."""
        free = [each for each in group.counted if not each.protected and not each.surplus]
        if not free or "Terminate" in group.suspended:
            return None
        sizes = _zone_sizes(group)
        most = max(sizes.get(each.zone, 0) for each in free)
        free = [each for each in free if sizes.get(each.zone, 0) == most]
        if group.policy == "Default":
            return self._rng.choice([each for each in free if group.outdates(each)] or free)
        return free[-1] if group.policy == "NewestInstance" else free[0]

    def _make(self, group: Group, zone: str) -> Instance:
        version = group.launch_version or group.current_version
        template = group.template
        image = (
            template.versions[version - 1] if template else self.configurations[group.configuration]
        )
        types = [each["InstanceType"] for each in group.overrides if "InstanceType" in each]
        kind = self._rng.choice(types) if types else image.instance_type
        name = f"i-{self._rng.getrandbits(68):017x}"
        instance = Instance(name, group, zone, kind, version, group.configuration, image.broken)
        instance.protected = group.born_protected
        return instance

    def _from_warm_pool(self, group: Group) -> Instance | None:
        if not group.warm:
            return None
        if len(group.warm) <= group.warm_size:
            group.warm.append(self._make(group, ""))
        return group.warm.pop(0)

    def _serve(self, instance: Instance) -> None:
        instance.state = "InService"
        self.changed(instance.group)

    def _join(self, instance: Instance) -> None:
        instance.joined = True
        self._on_node(instance)

    def _leave(self, instance: Instance) -> None:
        if instance.joined:
            instance.joined = False
            self._on_node(instance)

    def _unlist(self, instance: Instance) -> None:
        self._leave(instance)
        del instance.group.instances[instance.id]
        self.changed(instance.group)

    def _return_to_pool(self, instance: Instance) -> None:
        instance.life += 1
        instance.group.warm.insert(0, instance)
        self._unlist(instance)

    def _log(self, group: Group, zone: str, description: str, **fields: str) -> None:
        activity = {
            "ActivityId": f"{self._rng.getrandbits(128):032x}",
            "AutoScalingGroupName": group.name,
            "Description": description,
            "Cause": "A user request changed the group.",
            "StartTime": self._now(),
            "StatusCode": "Successful",
            "Details": json.dumps({"Availability Zone": zone}, separators=(",", ":")),
        }
        group.activities.appendleft((self.clock(), activity | fields))

    def _later(self, delay_s: float, step: Callable[[Instance], None], instance: Instance) -> None:
        def unless_void(life: int) -> None:
            if instance.life == life:
                step(instance)

        self._loop.call_later(delay_s, unless_void, instance.life)

    def _once(self, delay_s: float, step: Callable[[Group], None], group: Group) -> None:
        def fall_due() -> None:
            self._waiting.remove(key)
            step(group)

        if (key := (step.__name__, group.name)) not in self._waiting:
            self._waiting.add(key)
            self._loop.call_later(delay_s, fall_due)


def _zone_sizes(group: Group) -> dict[str, int]:
    counted = group.counted
    return {zone: sum(each.zone == zone for each in counted) for zone in group.zones}


def _emptiest(group: Group) -> str:
    """Of the zones that have failed least often."""
    sizes = _zone_sizes(group)
    return min(sizes, key=lambda zone: (group.failed_zones.count(zone), sizes[zone]))


def _cause(instance: Instance, cause: Cause, lowered: bool) -> str:
    if cause is not Cause.NAMED:
        return "An instance was taken out of service."
    count = instance.group.desired
    shrinking = f", shrinking the capacity from {count + 1} to {count}" if lowered else ""
    taken = f"instance {instance.id} was taken out of service"
    return f"{taken} in response to a user request{shrinking}."


def _uneven(group: Group) -> bool:
    sizes = _zone_sizes(group).values()
    return "AZRebalance" not in group.suspended and max(sizes) - min(sizes) > 1
