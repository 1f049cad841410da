"""A redacted copy of a run's log must replay as the log itself does."""

from events.state import State
from services.history.export.redaction import NameCollector, Redaction
from tests.sim.checks.replay import check_decisions


def check_redacted(entries):
    hide = Redaction(NameCollector.of(State(), entries))
    hide.state(State())
    # As values, like `tidemark replay`: labels that were sorted are in another order now.
    # The limits were checked on the log itself, where a workload can be told by its label.
    check_decisions([hide.entry(entry) for entry in entries], after=0, form=list, check=None)
