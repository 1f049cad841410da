"""What a group's scaling activities tell: launches that fail, and decrements that polls miss."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

import structlog

from events.groups import Decrement, LaunchFailure
from services.providers.aws.api import Aws, AwsError, expect
from services.providers.aws.lookups import newest
from services.providers.aws.wire import Activity, Asg

MOST_ACTIVITIES = 20
LONGEST_MESSAGE = 300
CLOCK_SLACK = timedelta(minutes=1)
RETRY_PATIENCE = timedelta(minutes=2)
"""How long AWS gets to retry a failed launch, perhaps in another zone, before it is reported."""

_THROTTLED = re.compile(r"request ?limit ?exceeded|rate exceeded|throttl", re.IGNORECASE)
_ZONE = re.compile(r'"Availability Zone"\s*:\s*"([^"]+)"')
_DECREMENT = re.compile(
    r"instance (i-\w+) was taken out of service in response to a user request, "
    r"shrinking the capacity from (\d{1,9}) to (\d{1,9})"
)

logger = structlog.get_logger()


async def latest_activities(aws: Aws, group: str) -> list[Activity]:
    operation = "DescribeScalingActivities"
    try:
        found = await newest(aws, operation, group, "Activities", MOST_ACTIVITIES)
    except AwsError as error:
        if not error.denied:
            raise
        logger.warning("failed launches show only as time-outs", group=group, error=str(error))
        return []
    return [expect(each, Activity, operation) for each in found]


def launch_failure(
    asg: Asg, activities: Sequence[Activity], waiting_since: datetime, now: datetime
) -> LaunchFailure | None:
    """The group's latest launch, if that failed and AWS has had its chance to try again.

    The group has been short, and has gained no instance, since `waiting_since`.
    """
    launches = [
        each
        for each in activities
        if each.description.startswith("Launching") and "into warm" not in each.description
        if each.start_time >= waiting_since - CLOCK_SLACK
    ]
    # Launches that AWS begins together can end differently, and then it is the failure that counts.
    last = max(launches, key=lambda each: (each.start_time, _failed(each)), default=None)
    if last is None or not _failed(last):
        return None
    if now < waiting_since + RETRY_PATIENCE and not _fails_in_every_zone(asg, launches):
        return None
    return LaunchFailure(last.activity_id, last.status_message[:LONGEST_MESSAGE])


def decrements(activities: Sequence[Activity], instances: Collection[str]) -> dict[str, Decrement]:
    found = (_DECREMENT.search(each.cause) for each in activities)
    return {m[1]: Decrement(m[1], int(m[2]), int(m[3])) for m in found if m and m[1] in instances}


def _fails_in_every_zone(asg: Asg, launches: Sequence[Activity]) -> bool:
    """Judged by each zone's latest launch. A launch that was only throttled does not count."""
    fails: dict[str, bool] = {}
    for launch in sorted(launches, key=lambda each: (each.start_time, _failed(each))):
        named = _ZONE.search(launch.details)
        zone = named[1] if named and len(asg.zones) > 1 else ""
        fails[zone] = _failed(launch) and not _THROTTLED.search(launch.status_message)
    return all(fails.get(zone) for zone in (asg.zones if len(asg.zones) > 1 else [""]))


def _failed(activity: Activity) -> bool:
    return activity.status_code in ("Failed", "Cancelled")
