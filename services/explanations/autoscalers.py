"""Why Tidemark stands by for another autoscaler, in words."""

from events.autoscalers import LiveAutoscaler
from events.wording import listed

ONE_AUTOSCALER = (
    "Stop the other autoscaler, or give each group to only one of the two. "
    "Tidemark then goes on by itself."
)


def explain_other_autoscaler(other: LiveAutoscaler) -> str:
    where = "" if other.groups is None else f" to {listed(list(other.groups))}"
    return f"Tidemark writes nothing{where} while {other.name} is live: {other.evidence}."
