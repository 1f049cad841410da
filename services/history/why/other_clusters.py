"""What `why` says of groups that are set aside because they may serve another cluster."""

from collections.abc import Collection

from events.state import State
from services.cluster.membership import groups_elsewhere
from services.explanations.groups import explain_strangers
from services.history.why.inquiry import Answer


def say_set_aside(state: State, groups: Collection[str], answer: Answer) -> bool:
    """Whether any of these groups is."""
    elsewhere = {name: each for name, each in groups_elsewhere(state).items() if name in groups}
    for name, strangers in elsewhere.items():
        cause, fix = explain_strangers(strangers)
        answer.say(f"Group {name} is set aside, and Tidemark does not touch it: {cause}.")
        answer.advise(fix)
    return bool(elsewhere)
