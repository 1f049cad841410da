"""Creates and deletes the groups that the decider has requested in the log."""

from functools import partial
from typing import NoReturn

import structlog

from events.entries import Entry
from events.orders import PAUSED, read_pause
from events.provisioning import (
    GroupCreated,
    GroupCreationRefused,
    GroupCreationRequested,
    GroupDeleted,
    GroupDeletionRequested,
    GroupPhase,
    GroupSpared,
)
from services.actuator.pauses import standing_pause
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.disruption.objections import may_be_deleted
from services.kube.client import Kube
from services.providers.protocol import CreatesGroups, Provider, Refused
from services.runtime.leading import LeaderSession
from store.errors import Conflict

LONGEST_MESSAGE = 300

logger = structlog.get_logger()


async def keep_groups(session: LeaderSession, provider: Provider, kube: Kube) -> NoReturn:
    asked, backoff = Alarm(), Backoff(session.rng, longest_s=5)

    def notice(entry: Entry | None) -> None:
        if entry and isinstance(entry.event, GroupCreationRequested | GroupDeletionRequested):
            asked.ring()

    with session.follower.listening(notice):
        while True:
            # Pods wait for a creation, so those go first.
            for step in (GroupPhase.CREATING, GroupPhase.DELETING):
                for group in session.state.provisioning.at(step):
                    await _answer(session, provider, kube, group)
            if session.state.provisioning.at(GroupPhase.CREATING, GroupPhase.DELETING):
                await backoff.wait()
            else:
                backoff.reset()
                await asked.wait()


async def _answer(session: LeaderSession, provider: Provider, kube: Kube, group: str) -> None:
    try:
        await session.confirm()
        lifecycle = session.state.provisioning.lifecycles.get(group)
        if lifecycle and lifecycle.creation and lifecycle.step is GroupPhase.CREATING:
            await session.append(await _create(session, provider, lifecycle.creation))
        elif lifecycle and lifecycle.step is GroupPhase.DELETING:
            await session.append(await _delete(session, provider, kube, group))
    except (Unavailable, Conflict) as error:
        logger.warning("cannot create or delete a group", group=group, error=str(error))


async def _create(
    session: LeaderSession, provider: Provider, request: GroupCreationRequested
) -> GroupCreated | GroupCreationRefused:
    most = session.state.settings.max_autoprovisioned_node_group_count
    try:
        if session.state.orders.is_hands_off(session.state.groups.get(request.origin.base)):
            raise Refused("its base is paused, hands-off")
        await _able(provider).create_group(request.origin, request.max_size, most)
    except Refused as refusal:
        logger.warning("creation refused", group=request.group, why=str(refusal))
        return GroupCreationRefused(request.group, str(refusal)[:LONGEST_MESSAGE])
    logger.info("created a group", group=request.group, base=request.origin.base)
    return GroupCreated(request.group)


async def _delete(
    session: LeaderSession, provider: Provider, kube: Kube, group: str
) -> GroupDeleted | GroupSpared:
    try:
        await _able(provider).delete_group(group, partial(_is_wanted, session, kube, group))
    except Refused as refusal:
        logger.info("spared a group", group=group, why=str(refusal))
        return GroupSpared(group, str(refusal)[:LONGEST_MESSAGE])
    logger.info("deleted a group", group=group)
    return GroupDeleted(group)


async def _is_wanted(session: LeaderSession, kube: Kube, group: str, tags: dict[str, str]) -> bool:
    if read_pause(tags.get(PAUSED)) or await standing_pause(session, kube):
        return False
    await session.confirm()
    is_asked = group in session.state.provisioning.at(GroupPhase.DELETING)
    return is_asked and may_be_deleted(session.state, group, Clock(session.now()))


def _able(provider: Provider) -> CreatesGroups:
    if not isinstance(provider, CreatesGroups):
        raise Refused("this provider cannot create or delete groups")
    return provider
