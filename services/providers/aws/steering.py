"""Living with aws-asg-roller, which returns a group to the count in its tag on every pass.

While it rolls it wants one machine more than the tag, and otherwise exactly the tag. A tag below
that makes it cut by count, undrained, so the tag rises before the count and falls after it.
"""

from events.groups import Group, VetoKind
from services.providers.aws import protection
from services.providers.aws.api import Aws
from services.providers.aws.groups import ASG_ROLLER, ORIGINAL_DESIRED, ObservedGroup
from services.providers.aws.lookups import REFRESHER
from services.providers.protocol import Aim

PROTECT_BUSY = "protect-busy-nodes"


def has_work(group: Group, aim: Aim) -> bool:
    """Judged from the watched group alone, so that a calm one costs no call."""
    kept = group.foreign_roller.count if group.foreign_roller else None
    rolling = any(v.kind is VetoKind.ROLLOUT and v.by == ASG_ROLLER for v in group.vetoes)
    if kept is not None and kept != tag_for(
        group.count, group.count, kept, rolling, group.max_size
    ):
        return True
    if rolling and _opted_in(group) and not _refreshing(group):
        return set(group.protected or ()) != aim.busy
    return group.protected is not None


def tag_for(before: int, after: int, kept: int, rolling: bool, max_size: int) -> int:
    if not rolling:
        return after
    # Before it has surged it will add its own one. A surge past the maximum fails its whole pass.
    surged = before > kept
    return max(0, min(after - surged, max_size - 1))


async def move_tag(aws: Aws, seen: ObservedGroup, count: int) -> None:
    """Make the roller content with a count that is about to be written, or just was."""
    # Written even where the reading shows it there already, since the reading may be stale.
    if (tag := _tag_due(seen, count)) is not None:
        await protection.set_tag(aws, seen.asg.name, ORIGINAL_DESIRED, str(tag))


async def steer(aws: Aws, seen: ObservedGroup, group: Group, aim: Aim) -> None:
    asg = seen.asg
    if asg.desired < aim.count:
        return  # The reading may predate our own growth, which a tag made from it would undo.
    kept = seen.foreign_roller.count if seen.foreign_roller else None
    due = _tag_due(seen, asg.desired)
    raises = kept is not None and due is not None and due > kept
    if raises or (due != kept and asg.desired == aim.count):
        await move_tag(aws, seen, asg.desired)
    if _refreshing(group):
        # A refresh that meets protection waits an hour, then fails.
        await protection.unprotect(aws, asg)
    elif _opted_in(group) and (seen.foreign_roller_rolls or raises):
        if not protection.protects_only(asg, aim.busy):
            await protection.protect_only(aws, asg, aim.busy)
    elif asg.desired == aim.count and len(asg.counted) <= asg.desired:
        await protection.unprotect(aws, asg)  # Only now is no cut waiting for an instance to take.


def _tag_due(seen: ObservedGroup, count: int) -> int | None:
    kept = seen.foreign_roller.count if seen.foreign_roller else None
    if kept is None:
        return None
    return tag_for(seen.asg.desired, count, kept, seen.foreign_roller_rolls, seen.asg.max_size)


def _opted_in(group: Group) -> bool:
    return group.tags.get(PROTECT_BUSY, "").lower() == "true"


def _refreshing(group: Group) -> bool:
    return any(veto.by == REFRESHER for veto in group.vetoes)
