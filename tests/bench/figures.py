"""What a benchmark reports."""

from typing import NamedTuple

from rich.console import Console
from rich.table import Table


class Figure(NamedTuple):
    work: str
    measured: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self):
        too_high = self.at_most is not None and self.measured > self.at_most
        too_low = self.at_least is not None and self.measured < self.at_least
        return not (too_high or too_low)

    @property
    def target(self):
        if self.at_most is not None:
            return f"≤ {self.at_most:g} {self.unit}"
        return "" if self.at_least is None else f"≥ {self.at_least:g} {self.unit}"


def report(figures):
    """Prints a table, and returns whether every target was met."""
    table = Table("work", "measured", "target", "")
    for each in figures:
        measured = f"{each.measured:,.0f}" if each.measured >= 100 else f"{each.measured:.3g}"
        verdict = "" if each.is_met else "MISSED"
        table.add_row(each.work, f"{measured} {each.unit}", each.target, verdict)
    Console().print(table)
    return all(each.is_met for each in figures)
