"""`tidemark pause` and `resume`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from events.entries import UnreadableEvent
from events.orders import CLUSTER, PauseLifted, PauseOrdered
from events.state import State
from services.cli import order_copies
from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from services.app.submission import Ask

WITHOUT_SQL = (
    "Check --database. Without one, `kubectl annotate namespace kube-system tidemark.dev/paused="
    "true` pauses, and the value grow-only lets what was paused hands-off grow."
)

Scope = Annotated[
    str | None, typer.Argument(metavar="[GROUP]", help="The group. Without one, the whole cluster.")
]


def pause(
    group: Scope = None,
    hands_off: Annotated[
        bool, typed_flag("hands-off", "Stop growing and waking too. Pods will wait.", metavar="")
    ] = False,
    why: options.Why = None,
    all_clusters: options.AllClusters = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    kubeconfig: order_copies.Kubeconfig = None,
    namespace: order_copies.Namespace = order_copies.NAMESPACE,
    lease_name: order_copies.LeaseName = order_copies.LEASE_NAME,
    as_json: options.AsJson = False,
) -> None:
    """Remove nothing, roll nothing and put nothing to sleep. Growth goes on."""
    from services.app.submission import operator
    from services.roller_coordinator import orders

    ask = partial(orders.pause, who=operator(), why=why or "", hands_off=hands_off)
    copies = order_copies.OrderCopies(database, kubeconfig, namespace, lease_name)
    _Order(ask, _tell_pause, group, why, database, copies, as_json).give(
        cluster, nats, all_clusters
    )


def resume(
    group: Scope = None,
    growth_only: Annotated[
        bool, typed_flag("growth-only", "Turn a hands-off pause into a plain one.", metavar="")
    ] = False,
    why: options.Why = None,
    all_clusters: options.AllClusters = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    kubeconfig: order_copies.Kubeconfig = None,
    namespace: order_copies.Namespace = order_copies.NAMESPACE,
    lease_name: order_copies.LeaseName = order_copies.LEASE_NAME,
    as_json: options.AsJson = False,
) -> None:
    """Lift a pause that `tidemark pause` placed."""
    from services.app.submission import operator
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        if growth_only:
            return _tell_pause(state, scope)
        return f"is resumed. {orders.still_paused(state, scope)}".rstrip()

    grow = partial(orders.resume_growth, who=operator(), why=why or "")
    ask: Ask = grow if growth_only else orders.resume
    copies = order_copies.OrderCopies(database, kubeconfig, namespace, lease_name)
    _Order(ask, tell, group, why, database, copies, as_json).give(cluster, nats, all_clusters)


def _tell_pause(state: State, scope: str) -> str:
    if not state.orders.is_hands_off(state.groups.get(scope)):
        return "is paused: nothing is removed, and growth goes on."
    told = "is paused, hands off: nothing is removed, and nothing grows."
    if (pause := state.orders.pauses.get(scope)) and pause.renewed_at:
        told += f" {pause.who} ordered that. To let it grow, run `tidemark resume --growth-only`."
    return told


@dataclass(frozen=True)
class _Order:
    """A pause or its end, for a group, a cluster, or all clusters."""

    ask: "Ask"
    tell: Callable[[State, str], str]
    group: str | None
    why: str | None
    database: str
    copies: order_copies.OrderCopies
    as_json: bool

    def give(self, cluster: str, nats: str | None, all_clusters: bool) -> None:
        from services.roller_coordinator.requests import Declined
        from store.errors import DatabaseDown

        if self.group == CLUSTER:  # An unset variable in a script must not mean the whole cluster.
            raise SetupError(
                "The group's name is empty. Name one, or leave it out for the cluster."
            )
        if self.group and all_clusters:
            raise SetupError("A group is of one cluster. Leave out either GROUP or --all-clusters.")
        try:
            if all_clusters:
                asyncio.run(self._give_to_all())
            else:
                self._show(asyncio.run(self._give_to(cluster, nats)))
        except Declined as declined:
            raise SetupError(str(declined)) from None
        except DatabaseDown as error:
            raise SetupError(f"{str(error).rstrip('.')}. {WITHOUT_SQL}") from None

    async def _give_to_all(self) -> None:
        """A cluster whose log a newer version writes must not keep the order from the rest."""
        from services.roller_coordinator.requests import Declined

        receipts, missed = [], []
        for cluster in await self._clusters():
            try:
                receipts.append(await self._give_to(cluster, None))
            except Declined as declined:
                self._say(f"{cluster}: {declined}")
            except UnreadableEvent as error:
                missed.append(f"{cluster}: {error}")
        self._show(receipts)
        if missed:
            raise SetupError(f"The order did not reach every cluster. {' '.join(missed)}")

    async def _clusters(self) -> list[str]:
        from services.app.storage import open_storage
        from store import heads

        async with open_storage(self.database) as opened:
            if clusters := await opened.read(heads.clusters):
                return clusters
        raise SetupError("The database has no cluster yet. Check --database.")

    async def _give_to(self, cluster: str, nats: str | None) -> dict[str, object]:
        from services.app.storage import follow
        from services.app.submission import operator, receipt, submit
        from services.roller_coordinator.orders import find_scope
        from store.log import Signature

        async with follow(self.database, cluster, nats) as follower:
            signature = Signature(operator(), self.why or "")
            entry = await submit(follower, self.group or CLUSTER, self.ask, signature, find_scope)
            await self.copies.write(follower)
        assert isinstance(entry.event, PauseOrdered | PauseLifted)
        scope = entry.event.group
        self._say(f"{scope or f'Cluster {cluster}'} {self.tell(follower.state, scope)}")
        return {"cluster": cluster, **receipt(entry)}

    def _say(self, line: str) -> None:
        if not self.as_json:
            say(line)

    def _show(self, receipts: object) -> None:
        if self.as_json:
            say_json(receipts)
