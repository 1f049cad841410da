"""Makes every logged decision again, from a state and a decider that have no history."""

from collections import defaultdict

import msgspec

from events.entries import encode
from events.intents import FloorRaised
from events.state import State
from services.common.roles import Role
from services.decider import Decider
from services.roller_coordinator import Roller
from tests.sim.checks.allowances import check_allowances
from tests.sim.checks.violation import Rule, Violation

DECIDERS = {Role.DECIDER.value: Decider, Role.ROLLER.value: Roller}
_STATE = msgspec.json.Decoder(State)


def check_decisions(entries, after, form=encode, check=check_allowances):
    """Those that were logged after this position, wholly or in part, compared in this form."""
    decisions, bases = defaultdict(list), {entry.basis for entry in entries[after:]}
    for entry in entries:
        if entry.basis and entry.basis in bases:
            decisions[entry.basis.position, entry.basis.at, entry.author].append(entry.event)
    state = State()
    for (position, now, author), logged in sorted(decisions.items()):
        for entry in entries[state.position : position]:
            state.apply(entry)
        cold = _STATE.decode(encode(state))
        again = DECIDERS[author]().decide(cold, now).events
        # Growth is appended first and alone, and the rest may then meet a conflict or a crash.
        growth = [event for event in again if isinstance(event, FloorRaised)]
        rest = [event for event in again if not isinstance(event, FloorRaised)]
        if form(logged) not in (form(growth), form(growth + rest)):
            detail = f"at position {position} the {author} logged {logged}, and now says {again}"
            raise Violation(Rule.REPLAY, detail)
        if check:
            check(state, logged)
