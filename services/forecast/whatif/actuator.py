"""Stands in for the actuator in a what-if."""

from datetime import timedelta

from msgspec.structs import replace

from events import outcomes
from events.intents import NOBODY, RemovalRequested
from events.ledger import Intent, Removal, Stage
from events.moves import LEAVING
from events.observations import NodesChanged
from events.pod_roles import must_move
from events.shapes import Taint
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.disruption.leaving import leaving_nodes
from services.forecast.whatif.cloud import Cloud
from services.forecast.whatif.scheduler import Scheduler
from services.forecast.world import World
from services.scheduling.pod_classes import EvictionOrder

_REMOVING = Taint("tidemark.dev/what-if")


class Actuator:
    """Carries out intents. Every write lands at once, and every eviction is allowed."""

    def __init__(
        self, world: World, cloud: Cloud, scheduler: Scheduler, teardown: timedelta
    ) -> None:
        self._world, self._cloud, self._scheduler = world, cloud, scheduler
        self._teardown, self._cache = teardown, ClusterStateCache()

    def act(self, clock: Clock) -> None:
        self._taint_leaving(clock)
        for group, intent in list(self._world.state.intents.items()):
            self._resize(group, intent)
            for removal in intent.removals.values():
                if not self._step(removal, clock):
                    self._abort(removal.request)

    def _taint_leaving(self, clock: Clock) -> None:
        state, changed = self._world.state, []
        leaving = leaving_nodes(ClusterState(state, clock, self._cache))
        for name, node in state.nodes.items():
            if node.taints and name not in leaving:
                taints = tuple(taint for taint in node.taints if taint.key != LEAVING)
                changed += [replace(node, taints=taints)] if taints != node.taints else []
            elif leaving.get(name) and all(taint.key != LEAVING for taint in node.taints):
                soft = Taint(LEAVING, leaving[name], "PreferNoSchedule")
                changed.append(replace(node, taints=(*node.taints, soft)))
        if changed:
            self._world.append(NodesChanged(tuple(changed)))

    def _resize(self, group: str, intent: Intent) -> None:
        world = self._world
        if write := intent.unsettled:
            if write.id not in intent.removals:
                world.append(outcomes.ResizeSettled(group, write.id, applied=True))
                self._cloud.resize(group, write.after)
            return
        # Only capacity that never became a machine is taken back by count.
        count = max(intent.desired, min(intent.count, len(world.state.machines_in[group])))
        if count != intent.count:
            world.append(outcomes.ResizeSent(group, f"w{next(world.numbers)}", intent.count, count))

    def _step(self, removal: Removal, clock: Clock) -> bool:
        """Takes the removal's next step, if it is due. False if the store would refuse the step."""
        world, request = self._world, removal.request
        key, intent = (request.group, request.id), world.state.intents[request.group]
        match removal.stage:
            case Stage.REQUESTED:
                return world.append(outcomes.RemovalConfirmed(*key))
            case Stage.CONFIRMED:
                self._taint(request.node, (_REMOVING,))
                return world.append(outcomes.NodeTainted(*key))
            case Stage.TAINTED:
                delay = world.state.settings.node_delete_delay_after_taint
                return clock.within(delay, removal.since) or self._drain(request)
            case Stage.DRAINING:
                return clock.within(self._teardown, removal.since) or world.append(
                    outcomes.NodeDrained(*key)
                )
            case Stage.DRAINED:
                after = intent.count - (request.payer != NOBODY)
                return bool(intent.unsettled) or world.append(
                    outcomes.DeletionSent(*key, intent.count, after)
                )
            case Stage.DELETING:
                world.append(outcomes.MachineDeleted(*key, lowered=request.payer != NOBODY))
                self._cloud.end(request.machine)
                self._cloud.resize(request.group, world.state.intents[request.group].count)
                return True
            case Stage.DELETED:
                self._cloud.end(request.machine)
                return world.append(outcomes.RemovalFinished(*key))

    def _drain(self, request: RemovalRequested) -> bool:
        state = self._world.state
        on_node = state.pods_on[request.node].values() if request.node else ()
        order = EvictionOrder(state)
        pods = sorted(on_node, key=lambda pod: order.sort_key(state.shape_of(pod), pod.shape))
        moving = tuple(pod.name for pod in pods if must_move(state.shape_of(pod)))
        started = self._world.append(outcomes.DrainStarted(request.group, request.id, moving))
        if started:
            self._scheduler.unbind(moving)
        return started

    def _abort(self, request: RemovalRequested) -> None:
        holds = self._world.state.intents[request.group].holds
        reason = outcomes.Held(next(iter(holds))) if holds else outcomes.Overtaken("refused")
        self._taint(request.node, ())
        self._world.append(outcomes.RemovalAborted(request.group, request.id, reason))

    def _taint(self, name: str, marks: tuple[Taint, ...]) -> None:
        if node := self._world.state.nodes.get(name):
            others = tuple(taint for taint in node.taints if taint != _REMOVING)
            self._world.append(NodesChanged((replace(node, taints=others + marks),)))
