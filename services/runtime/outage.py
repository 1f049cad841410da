"""Telling when SQL is lost, and when it is back.

Only appends count: a replica answers reads, and a full disk goes on renewing leases.
"""

import asyncio

from services.runtime.follower import Follower
from services.runtime.pace import Pace
from store.errors import DatabaseDown

PROBE_TIMEOUT_S = 5


async def until_lost(follower: Follower, pace: Pace, since: float) -> None:
    """Return once no write has succeeded for `pace.outage_s`, counted from `since` at most.

    Leases and the watcher's confirmations come more often, so a sound database is not probed.
    """
    clock = asyncio.get_running_loop().time
    while True:
        sound_at = min(follower.wrote_at, follower.appended_at + pace.confirm_s)
        if (left_s := max(since, sound_at) + pace.outage_s - clock()) > 0:
            await asyncio.sleep(left_s)
        elif not await _takes_writes(follower):
            return


async def until_back(follower: Follower, pace: Pace) -> None:
    while not await _takes_writes(follower):
        await asyncio.sleep(pace.standby_s)


async def _takes_writes(follower: Follower) -> bool:
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_S):
            await follower.log.probe()
    except (DatabaseDown, TimeoutError):
        return False
    follower.wrote_at = follower.appended_at = asyncio.get_running_loop().time()
    return True
