"""A redacted copy of a run's log must replay as the log itself does."""

from events.state import State
from services.history.export.redaction import NameCollector, Redaction
from tests.sim.checks.replay import check_decisions


def check_redacted(entries):
    hide = Redaction(NameCollector.of(State(), entries))
    hide.state(State())
    # As values, like `tidemark replay`: labels that were sorted are in another order now.
    # The allowances tell workloads apart by the label "app", whose key is hidden too.
    hidden = [hide.entry(entry) for entry in entries]
    check_decisions(hidden, after=0, form=list, also_check=lambda *_: None)
