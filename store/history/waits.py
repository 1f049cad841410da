"""Pods' waits: from the scheduler's first refusal until the pod is bound or gone.

This is the hot path. The head row, which the append has read anyway, says whether any pod waits,
so that a batch of pods costs no statement while none does.
"""

from typing import Any

import sqlalchemy as sa

from events.cluster import Pod, PodPhase
from events.entries import Entry
from events.observations import PodsChanged
from store.tables import among_names, heads, names, of_cluster, waits

_OPEN = sa.and_(of_cluster(waits), waits.c.ended_at.is_(None))
_FIND = sa.select(waits.c.pod, waits.c.created_at, waits.c.started_at).where(
    _OPEN, among_names(waits.c.pod)
)
_END = sa.update(waits).where(_OPEN, waits.c.pod == sa.bindparam("of_name"))
_INSERT = sa.insert(waits)
_FLAG = sa.update(heads).where(of_cluster(heads)).values(pods_wait=sa.exists().where(_OPEN))

WaitRow = sa.Row[Any]
_OVER = (PodPhase.BOUND, PodPhase.TERMINATING)


def observe(
    connection: sa.Connection, cluster: str, entry: Entry, event: PodsChanged, any_wait: bool | None
) -> bool | None:
    """Takes and returns whether any pod is waiting, or None if that is not known."""
    refused = [pod for pod in event.seen if pod.phase is PodPhase.UNSCHEDULABLE]
    waiting = {} if any_wait is False else _waiting(connection, cluster, event)
    if ends := _ends(event, waiting) if waiting else {}:
        connection.execute(_END, [_end(cluster, entry, waiting[pod], ends[pod]) for pod in ends])
    if begun := [pod for pod in refused if pod.name in ends or pod.name not in waiting]:
        connection.execute(_INSERT, [_start(cluster, entry, pod) for pod in begun])
    if ends or (begun and not any_wait):
        connection.execute(_FLAG, {"of": cluster})
        return True if begun else None
    return any_wait


def _waiting(connection: sa.Connection, cluster: str, event: PodsChanged) -> dict[str, WaitRow]:
    batch = names([*event.gone, *(pod.name for pod in event.seen)])
    return {row.pod: row for row in connection.execute(_FIND, {"of": cluster, **batch})}


def _ends(event: PodsChanged, waiting: dict[str, WaitRow]) -> dict[str, str | None]:
    """The node that each wait ended on, or None if its pod went without one."""
    ends: dict[str, str | None] = {name: None for name in event.gone if name in waiting}
    for pod in event.seen:
        if pod.name not in waiting:
            continue
        if pod.created != waiting[pod.name].created_at:
            ends[pod.name] = None  # A StatefulSet has made another pod of the same name.
        elif pod.phase in _OVER:
            ends[pod.name] = pod.node or None
    return ends


def _end(cluster: str, entry: Entry, wait: WaitRow, node: str | None) -> dict[str, object]:
    seconds = round(max(0.0, (entry.at - wait.started_at).total_seconds()), 3)
    key = {"of": cluster, "of_name": wait.pod}
    return {**key, "ended_at": entry.at, "seconds": seconds, "node": node}


def _start(cluster: str, entry: Entry, pod: Pod) -> dict[str, object]:
    return {
        "cluster": cluster,
        "position": entry.position,
        "pod": pod.name,
        "namespace": pod.name.partition("/")[0],
        "shape": pod.shape,
        "created_at": pod.created,
        "started_at": entry.at,
    }
