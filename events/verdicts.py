"""What the decider has concluded about nodes, pods and groups. Its timers run from these."""

from datetime import datetime

import msgspec

from events.base import Fact


class NodesJudged(Fact, frozen=True, tag="nodes_judged"):
    unneeded: tuple[str, ...] = ()


Verdict = NodesJudged


class Verdicts(msgspec.Struct):
    unneeded_since: dict[str, datetime] = {}

    def apply(self, event: Fact, at: datetime) -> None:
        """Sees every event, and records those that the decider's timers depend on."""
        if isinstance(event, NodesJudged):
            self.unneeded_since.update(dict.fromkeys(event.unneeded, at))
