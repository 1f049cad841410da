"""Logs once what many objects have in common, and forgets it when none of them has it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from events.observations import Changes
from services.watcher.shapes import SWEEP_EVERY
from services.watcher.tables import Table


class Shared(NamedTuple):
    """The table of what a source's objects have in common. Its reader gives both facts."""

    changes: type[Changes[Any]]
    reference: str
    """The field by which an object's fact names the shared one."""


@dataclass
class SharedTable:
    """Keeps a table of shared facts in step with the tables that refer to it."""

    table: Table[Any]
    reference: str
    users: list[Table[Any]] = field(default_factory=list)
    _swept_at: datetime | None = None

    def splitting(self, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def own_fact(wire: Any) -> Any:
            fact, shared = convert(wire)
            # Its name is its hash, and comparing the two would cost more than all the rest.
            if shared.name not in self.table.logged or shared.name in self.table.pending:
                self.table.put(shared)
            return fact

        return own_fact

    def forget_unused(self, now: datetime) -> None:
        """Call between batches. A fact is dropped only once the log has nothing that names it."""
        if self.table.logged and not (self._swept_at and abs(now - self._swept_at) < SWEEP_EVERY):
            tables = (each for user in self.users for each in (user.logged, user.pending))
            facts = (fact for table in tables for fact in table.values() if fact)
            self.table.keep_only({getattr(fact, self.reference) for fact in facts})
            self._swept_at = now
