"""Why Tidemark leaves a group or an object alone, or stands by for another autoscaler."""

from collections.abc import Sequence

from events.groups import Machine
from events.orders import LiveAutoscaler
from events.state import State
from events.wording import listed
from services.cluster.membership import groups_elsewhere
from services.explanations.nodes import CHECK_THE_CLUSTER, Explanation


def explain_other_cluster(machines: Sequence[Machine]) -> Explanation:
    names = listed([machine.name for machine in machines])
    return Explanation(
        f"no node of it has been seen in this cluster, so {names} may be serving another",
        CHECK_THE_CLUSTER,
    )


def set_aside(state: State) -> dict[str, str]:
    """Each object that Tidemark leaves alone, as "source:name", with the cause and the fix."""
    malformed = {name: problem.message for name, problem in state.problems.items()}
    return malformed | {
        f"groups:{name}": ". ".join(explain_other_cluster(machines))
        for name, machines in groups_elsewhere(state).items()
    }


ONE_AUTOSCALER = (
    "Stop the other autoscaler, or give each group to only one of the two. "
    "Tidemark then goes on by itself."
)


def explain_other_autoscaler(other: LiveAutoscaler) -> str:
    where = "" if other.groups is None else f" to {listed(list(other.groups))}"
    return f"Tidemark writes nothing{where} while {other.name} is live: {other.evidence}."
