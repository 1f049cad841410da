"""Who leads each role, by the database's clock."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from store.errors import Deposed
from store.tables import leases, of_cluster

_OF_ROLE = sa.and_(of_cluster(leases), leases.c.role == sa.bindparam("of_role"))
# A restored database gives out epochs again, so the holder must match as well.
_STANDS = sa.and_(
    _OF_ROLE,
    leases.c.holder == sa.bindparam("of_holder"),
    leases.c.epoch == sa.bindparam("of_epoch"),
    leases.c.expires_at > sa.bindparam("now"),
)
_READ = sa.select(leases).where(_OF_ROLE)
_CHECK = sa.select(leases.c.epoch).where(_STANDS)
_EXTEND = sa.update(leases).where(_STANDS)
_TAKE = sa.update(leases).where(_OF_ROLE)
_LEADERS = (
    sa.select(leases.c.role, leases.c.holder)
    .where(of_cluster(leases), leases.c.expires_at > sa.bindparam("now"))
    .order_by(leases.c.role)
)


@dataclass(frozen=True)
class Lease:
    """The right to append as one role. Each new leader of the role gets a higher epoch."""

    cluster: str
    role: str
    holder: str
    epoch: int


def leaders(connection: sa.Connection, cluster: str, now: datetime) -> dict[str, str]:
    return {
        row.role: row.holder for row in connection.execute(_LEADERS, {"of": cluster, "now": now})
    }


def take(
    connection: sa.Connection,
    cluster: str,
    role: str,
    holder: str,
    *,
    now: datetime,
    length: timedelta,
    by_force: bool,
) -> Lease | None:
    """The caller holds the head lock, so no append of the old leader's is in flight."""
    key = {"of": cluster, "of_role": role}
    old = connection.execute(_READ.with_for_update(), key).first()
    # An end further off than a whole lease means that the clock was set back.
    if old and old.holder != holder and now < old.expires_at <= now + length * 2 and not by_force:
        return None
    lease = Lease(cluster, role, holder, old.epoch + 1 if old else 1)
    values = {"holder": holder, "epoch": lease.epoch, "expires_at": now + length}
    if old:
        connection.execute(_TAKE, key | values)
    else:
        connection.execute(sa.insert(leases), {"cluster": cluster, "role": role, **values})
    return lease


def extend(connection: sa.Connection, lease: Lease, now: datetime, length: timedelta) -> None:
    if not connection.execute(_EXTEND, _naming(lease, now) | {"expires_at": now + length}).rowcount:
        raise Deposed(lease.role)


def fence(connection: sa.Connection, lease: Lease, now: datetime) -> None:
    if connection.execute(_CHECK, _naming(lease, now)).first() is None:
        raise Deposed(lease.role)


def _naming(lease: Lease, now: datetime) -> dict[str, object]:
    return {
        "of": lease.cluster,
        "of_role": lease.role,
        "of_holder": lease.holder,
        "of_epoch": lease.epoch,
        "now": now,
    }
