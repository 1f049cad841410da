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
        return (self.at_least or 0) <= self.measured <= (self.at_most or self.measured)


def report(figures):
    """Prints a table, and returns whether every target was met."""
    table = Table("work", "measured", "target", "")
    for each in figures:
        bound = each.at_most or each.at_least
        target = f"{'≤' if each.at_most else '≥'} {bound:g} {each.unit}" if bound else ""
        measured = f"{each.measured:,.0f}" if each.measured >= 100 else f"{each.measured:.3g}"
        table.add_row(each.work, f"{measured} {each.unit}", target, "" if each.is_met else "MISSED")
    Console().print(table)
    return all(each.is_met for each in figures)
