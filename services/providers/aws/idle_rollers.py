"""aws-asg-roller's tag outlives the roller, and a roller at the group's maximum never starts."""

from dataclasses import replace

from services.providers.aws.api import clock
from services.providers.aws.groups import ObservedGroup

PATIENCE_S = 1800
"""One that is there, and has room, surges on its next pass, unless it is draining another group."""


class IdleRollers:
    """A process that has just started knows of none, and so holds removals back for longer."""

    def __init__(self) -> None:
        self._due_since: dict[str, float] = {}

    def judge(self, seen: ObservedGroup) -> ObservedGroup:
        """Marks a group whose roller has long left outdated instances alone."""
        if not seen.awaits_surge:
            self._due_since.pop(seen.asg.name, None)
            return seen
        since = self._due_since.setdefault(seen.asg.name, clock())
        return replace(seen, is_roller_idle=clock() >= since + PATIENCE_S)
