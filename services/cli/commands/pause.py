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
from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.output.terminal import say, say_json
from services.errors import SetupError

if TYPE_CHECKING:
    from services.cli.submission import Ask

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
    as_json: options.AsJson = False,
) -> None:
    """Remove nothing, roll nothing and put nothing to sleep. Growth goes on."""
    from services.cli.submission import operator
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        if state.orders.is_hands_off(state.groups.get(scope)):
            return "is paused, hands off: nothing is removed, and nothing grows."
        return "is paused: nothing is removed, and growth goes on."

    ask = partial(orders.pause, who=operator(), why=why or "", hands_off=hands_off)
    _Order(ask, tell, group, why, database, as_json).give(cluster, nats, all_clusters)


def resume(
    group: Scope = None,
    why: options.Why = None,
    all_clusters: options.AllClusters = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Lift a pause that `tidemark pause` placed."""
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        return f"is resumed. {orders.still_paused(state, scope)}".rstrip()

    _Order(orders.resume, tell, group, why, database, as_json).give(cluster, nats, all_clusters)


@dataclass(frozen=True)
class _Order:
    """A pause or its end, for a group, a cluster, or all clusters."""

    ask: "Ask"
    tell: Callable[[State, str], str]
    group: str | None
    why: str | None
    database: str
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
        from services.cli.storage import open_storage
        from store import heads

        async with open_storage(self.database) as opened:
            if clusters := await opened.read(heads.clusters):
                return clusters
        raise SetupError("The database has no cluster yet. Check --database.")

    async def _give_to(self, cluster: str, nats: str | None) -> dict[str, object]:
        from services.cli.storage import follow
        from services.cli.submission import operator, receipt, submit
        from services.roller_coordinator.orders import find_scope
        from store.log import Signature

        async with follow(self.database, cluster, nats) as follower:
            signature = Signature(operator(), self.why or "")
            entry = await submit(follower, self.group or CLUSTER, self.ask, signature, find_scope)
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
