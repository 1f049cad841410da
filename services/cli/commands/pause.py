"""`tidemark pause` and `resume`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from events.entries import UnreadableEvent
from events.orders import CLUSTER, PauseLifted, PauseOrdered
from events.state import State
from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.flags.storage import submitter_from, with_order_flags
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError
from store.errors import DatabaseDown

if TYPE_CHECKING:
    from services.app.submission import MakeEvent, Submitter

WITHOUT_SQL = (
    "Check --database. Without one, `kubectl annotate namespace kube-system tidemark.dev/paused="
    "true` pauses, and the value grow-only lets what was paused hands-off grow."
)

Scope = Annotated[
    str | None, typer.Argument(metavar="[GROUP]", help="The group. Without one, the whole cluster.")
]


@with_order_flags
def pause(
    group: Scope = None,
    hands_off: Annotated[
        bool, typed_flag("hands-off", "Stop growing and waking too. Pods will wait.", metavar="")
    ] = False,
    all_clusters: options.AllClusters = False,
    as_json: options.AsJson = False,
    **flags: Any,
) -> None:
    """Remove nothing, roll nothing and put nothing to sleep. Growth goes on."""
    from services.app.submission import operator
    from services.roller_coordinator import orders

    submitter = submitter_from(**flags)
    make_event = partial(orders.pause, who=operator(), why=submitter.why, hands_off=hands_off)
    _PauseCommand(make_event, _tell_pause, group, as_json).run(submitter, all_clusters)


@with_order_flags
def resume(
    group: Scope = None,
    growth_only: Annotated[
        bool, typed_flag("growth-only", "Turn a hands-off pause into a plain one.", metavar="")
    ] = False,
    all_clusters: options.AllClusters = False,
    as_json: options.AsJson = False,
    **flags: Any,
) -> None:
    """Lift a pause that `tidemark pause` placed."""
    from services.app.submission import operator
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        if growth_only:
            return _tell_pause(state, scope)
        return f"is resumed. {orders.still_paused(state, scope)}".rstrip()

    submitter = submitter_from(**flags)
    grow = partial(orders.resume_growth, who=operator(), why=submitter.why)
    make_event: MakeEvent = grow if growth_only else orders.resume
    _PauseCommand(make_event, tell, group, as_json).run(submitter, all_clusters)


def _tell_pause(state: State, scope: str) -> str:
    if not state.orders.is_hands_off(state.groups.get(scope)):
        return "is paused: nothing is removed, and growth goes on."
    told = "is paused, hands off: nothing is removed, and nothing grows."
    if (pause := state.orders.pauses.get(scope)) and pause.renewed_at:
        told += f" {pause.who} ordered that. To let it grow, run `tidemark resume --growth-only`."
    return told


@dataclass(frozen=True)
class _PauseCommand:
    """Sends a pause or a resume to a group, a cluster or all clusters, and prints the outcome."""

    make_event: "MakeEvent"
    tell: Callable[[State, str], str]
    group: str | None
    as_json: bool

    def run(self, submitter: "Submitter", all_clusters: bool) -> None:
        if self.group == CLUSTER:  # An unset variable in a script must not mean the whole cluster.
            raise SetupError(
                "The group's name is empty. Name one, or leave it out for the cluster."
            )
        if self.group and all_clusters:
            raise SetupError("A group is of one cluster. Leave out either GROUP or --all-clusters.")
        try:
            if all_clusters:
                asyncio.run(self._send_to_all(submitter))
            else:
                self._show(asyncio.run(self._send(submitter)))
        except DatabaseDown as error:
            raise SetupError(f"{str(error).rstrip('.')}. {WITHOUT_SQL}") from None

    async def _send_to_all(self, submitter: "Submitter") -> None:
        """One unreadable log, such as a newer version's, must not stop the other clusters."""
        from services.roller_coordinator.requests import Declined

        receipts, missed = [], []
        for each in await submitter.for_each_cluster():
            try:
                receipts.append(await self._send(each))
            except Declined as declined:
                self._say(f"{each.storage.cluster}: {declined}")
            except UnreadableEvent as error:
                missed.append(f"{each.storage.cluster}: {error}")
        self._show(receipts)
        if missed:
            raise SetupError(f"The order did not reach every cluster. {' '.join(missed)}")

    async def _send(self, submitter: "Submitter") -> dict[str, object]:
        from services.app.submission import receipt
        from services.roller_coordinator.orders import find_scope

        cluster = submitter.storage.cluster
        entry, state = await submitter.send(self.group or CLUSTER, self.make_event, find_scope)
        assert isinstance(entry.event, PauseOrdered | PauseLifted)
        scope = entry.event.group
        self._say(f"{scope or f'Cluster {cluster}'} {self.tell(state, scope)}")
        return {"cluster": cluster, **receipt(entry)}

    def _say(self, line: str) -> None:
        if not self.as_json:
            say(line)

    def _show(self, receipts: object) -> None:
        if self.as_json:
            say_json(receipts)
