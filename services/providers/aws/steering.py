"""Living with rollers that can make AWS cut a group by count, which takes undrained nodes.

aws-asg-roller returns a group to the count in its tag on every pass: one machine more than the tag
while it rolls, and otherwise exactly the tag. So the tag rises before the count and falls after it.
The update handler can decrement twice for one instance. While either rolls, busy instances are
protected from scale-in, which keeps neither from terminating one by name.
"""

from events.groups import Group, VetoKind
from services.common.parsing import parse_switch
from services.providers.aws import protection
from services.providers.aws.api import Aws
from services.providers.aws.groups import ASG_ROLLER, ORIGINAL_DESIRED, ObservedGroup
from services.providers.aws.lookups import REFRESHER
from services.providers.protocol import PROTECT_BUSY, Aim


def has_work(group: Group, aim: Aim) -> bool:
    """Judged from the watched group alone, so that a group that needs nothing costs no call."""
    tagged = group.foreign_roller.count if group.foreign_roller else None
    rolling = any(v.kind is VetoKind.ROLLOUT and v.by == ASG_ROLLER for v in group.vetoes)
    if tagged is not None and tagged != tag_for(
        group.count, group.count, tagged, rolling, group.max_size
    ):
        return True
    if (rolling or aim.rolled) and _may_protect(group):
        return set(group.protected or ()) != aim.busy
    return group.protected is not None


def tag_for(before: int, after: int, tagged: int, rolling: bool, max_size: int) -> int:
    if not rolling:
        return after
    # A roller that has not surged yet will add one machine on top of the tag.
    surged = before > tagged
    # A surge past the maximum fails the roller's whole pass, so the tag is not raised that far.
    # A tag at the maximum is not lowered either: the roller would take a busy machine for its
    # surge, and drain another.
    return max(0, min(after - surged, max(tagged, max_size - 1)))


async def move_tag(aws: Aws, seen: ObservedGroup, count: int) -> None:
    """Set aws-asg-roller's tag so that the roller keeps `count`, just before or after its write."""
    # The tag is written even if the reading shows that value, since the reading may be stale.
    if (tag := _tag_due(seen, count)) is not None:
        await protection.set_tag(aws, seen.asg.name, ORIGINAL_DESIRED, str(tag))


async def mend_tag(aws: Aws, seen: ObservedGroup, aim: Aim) -> None:
    off_by = _tag_shortfall(seen)
    if off_by > 0 or (off_by < 0 and seen.asg.desired == aim.count):
        await move_tag(aws, seen, seen.asg.desired)


def protection_due(seen: ObservedGroup, group: Group, aim: Aim) -> frozenset[str] | None:
    """The instances that Tidemark should now protect, or None if no protection is to change."""
    asg, is_marked = seen.asg, protection.MARK in seen.asg.tags
    may_be_cut = seen.foreign_roller_rolls or aim.rolled or _tag_shortfall(seen) > 0
    if may_be_cut and _may_protect(group):
        return None if protection.protects_only(asg, aim.busy) else aim.busy
    is_cut_waiting = asg.desired != aim.count or len(asg.counted) > asg.desired
    if is_marked and (_is_refreshed(group) or not is_cut_waiting):
        return frozenset()
    return None


def _tag_shortfall(seen: ObservedGroup) -> int:
    tagged, due = seen.tagged_count, _tag_due(seen, seen.asg.desired)
    return 0 if tagged is None or due is None else due - tagged


def _tag_due(seen: ObservedGroup, count: int) -> int | None:
    if (tagged := seen.tagged_count) is None:
        return None
    return tag_for(seen.asg.desired, count, tagged, seen.foreign_roller_rolls, seen.asg.max_size)


def _may_protect(group: Group) -> bool:
    try:
        is_wanted = parse_switch(group.tags.get(PROTECT_BUSY, "true"))
    except ValueError:
        is_wanted = True
    return is_wanted and not _is_refreshed(group)


def _is_refreshed(group: Group) -> bool:
    """An instance refresh that meets scale-in protection waits an hour, then fails."""
    return any(veto.by == REFRESHER for veto in group.vetoes)
