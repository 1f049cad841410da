"""Scale-in protection, for the moments when a group may be cut by count.

A tag is written before any instance is protected and deleted after the last is freed, so a crash
leaves no protection that cannot be found. It lists the instances that someone else had protected.
"""

from collections.abc import Collection, Sequence

from services.providers.aws.api import AUTOSCALING, Aws, Json, batches
from services.providers.aws.wire import Asg, Instance

MARK = "tidemark.dev/protecting"
PAGE = 50
LONGEST_TAG = 256
ID_SUFFIX = 6
"""How much of an id the tag holds. A collision only leaves an instance as it was."""


def protected(asg: Asg) -> tuple[str, ...] | None:
    if MARK not in asg.tags:
        return None
    return tuple(each.id for each in _ours_to_set(asg) if each.protected)


def protects_only(asg: Asg, names: Collection[str]) -> bool:
    return all(each.protected == (each.id in names) for each in _ours_to_set(asg))


def can_protect_all(asg: Asg) -> bool:
    """All that may have pods, as one that waits in a launch hook can."""
    ours = {each.id for each in _ours_to_set(asg)}
    booted = (each for each in asg.counted if each.state != "Pending")
    return all(each.protected or each.id in ours for each in booted)


async def protect_only(aws: Aws, asg: Asg, names: Collection[str]) -> bool:
    """Protect these instances, and free the rest. False if that cannot be recorded."""
    instances = _ours_to_set(asg)
    wanted = [each.id for each in instances if each.id in names]
    if not wanted and MARK not in asg.tags:
        return True
    if len(mark := _mark(asg)) > LONGEST_TAG:
        return False
    # Both are written even where the reading shows them, since it may be stale.
    await set_tag(aws, asg.name, MARK, mark)
    await _protect(aws, asg, wanted, True)
    await _protect(aws, asg, [i.id for i in instances if i.protected and i.id not in names], False)
    return True


async def unprotect(aws: Aws, asg: Asg) -> None:
    if MARK in asg.tags:
        await _protect(aws, asg, [each.id for each in _ours_to_set(asg)], False)
        await aws.call(AUTOSCALING, "DeleteTags", {"Tags": [_tag(asg.name, MARK)]})


async def set_tag(aws: Aws, group: str, key: str, value: str) -> None:
    tag = {**_tag(group, key), "Value": value, "PropagateAtLaunch": False}
    await aws.call(AUTOSCALING, "CreateOrUpdateTags", {"Tags": [tag]})


def _tag(group: str, key: str) -> Json:
    return {"ResourceId": group, "ResourceType": "auto-scaling-group", "Key": key}


def _mark(asg: Asg) -> str:
    others = " ".join(each.id[-ID_SUFFIX:] for each in asg.counted if each.protected)
    return asg.tags.get(MARK, f"except {others}" if others else "all")


def _ours_to_set(asg: Asg) -> list[Instance]:
    # Where instances are born protected, one born after the mark would pass for ours.
    if asg.new_instances_protected_from_scale_in:
        return []
    others = _mark(asg).split()
    return [i for i in asg.instances if i.in_service and i.id[-ID_SUFFIX:] not in others]


async def _protect(aws: Aws, asg: Asg, names: Sequence[str], protected: bool) -> None:
    for batch in batches(names, PAGE):
        change = {"InstanceIds": batch, "ProtectedFromScaleIn": protected}
        await aws.call(
            AUTOSCALING, "SetInstanceProtection", {"AutoScalingGroupName": asg.name, **change}
        )
