"""The three ways in which a count is changed, each in the order that costs no machine."""

from contextlib import suppress

from services.common.errors import Unavailable
from services.providers.aws import protection
from services.providers.aws.api import AUTOSCALING, Aws, AwsError
from services.providers.aws.groups import ObservedGroup, is_uneven_at, unbalances
from services.providers.aws.steering import move_tag
from services.providers.aws.wire import Instance
from services.providers.protocol import Deletion, Refused


async def grow(aws: Aws, seen: ObservedGroup, count: int) -> bool:
    if count > seen.asg.max_size:
        raise Refused(f"{count} is above its maximum size, {seen.asg.max_size}")
    await move_tag(aws, seen, count)
    await _set_count(aws, seen, count)
    return True


async def withdraw(aws: Aws, seen: ObservedGroup, count: int) -> bool:
    working = {each.id for each in seen.asg.counted}
    if len(working) > count or is_uneven_at(seen.asg, count):
        return False
    # A launch may succeed just now. AWS then terminates an instance, which must be the new one.
    if not protection.can_protect_all(seen.asg):
        return False
    if not await protection.protect_only(aws, seen.asg, working):
        return False
    await _set_count(aws, seen, count)
    await _lower_tag(aws, seen, count)
    return True


async def terminate(aws: Aws, seen: ObservedGroup, instance: Instance, *, lower: bool) -> Deletion:
    lower = lower and not unbalances(seen.asg, instance)
    asked = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": lower}
    try:
        await aws.call(AUTOSCALING, "TerminateInstanceInAutoScalingGroup", asked)
    except AwsError as error:
        if "No managed instance found" not in error.message:
            raise
        return Deletion.SPARED
    if not lower:
        return Deletion.REPLACED
    await _lower_tag(aws, seen, seen.asg.desired - 1)
    return Deletion.LOWERED


async def _set_count(aws: Aws, seen: ObservedGroup, count: int) -> None:
    asked = {"AutoScalingGroupName": seen.asg.name, "DesiredCapacity": count}
    await aws.call(AUTOSCALING, "SetDesiredCapacity", asked | {"HonorCooldown": False})


async def _lower_tag(aws: Aws, seen: ObservedGroup, count: int) -> None:
    # The count has landed, so an error here must not fail the write. `steer` mends the tag later.
    with suppress(Unavailable):
        await move_tag(aws, seen, count)
