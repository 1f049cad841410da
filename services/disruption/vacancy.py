"""Whether a whole group may be deleted. The decider asks, and the actuator asks again."""

from events.state import State
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.objections import Moment, group_objection
from services.disruption.rules import EVERY


def is_vacant(state: State, name: str) -> bool:
    """Whether Tidemark created the group, and nobody has or wants a machine in it."""
    group, intent = state.groups.get(name), state.intents.get(name)
    if group is None or intent is None or group.origin is None:
        return False
    wanted = group.min_size or group.count or intent.count or intent.desired
    return not (wanted or state.machines_in[name] or intent.removals or intent.unsettled)


def may_be_deleted(state: State, name: str, clock: Clock) -> bool:
    """Whether a whole group may be deleted. The decider asks, and the actuator asks again."""
    if not (is_vacant(state, name) and state.view.is_fresh(clock.now)):
        return False
    order, move = state.orders.minimums.get(name), state.verdicts.moves.current
    return state.settings.scale_down_enabled and not (
        state.settings.shadow
        or group_objection(ClusterState(state, clock), state.groups[name], EVERY, Moment.START)
        or (move and name in move.plan.buys)
        or (order and order.at_least and not clock.reached(order.until))
    )
