"""A cost report as a table, CSV or JSON."""

import csv
import sys
from itertools import pairwise

from services.cli.output.rows import Format, for_a_spreadsheet, say_csv
from services.cli.output.terminal import say, say_json, say_table
from services.cluster.prices import ESTIMATED
from services.common.times import moment
from services.history.cost.report import UNATTRIBUTED, CostReport

_NOTABLE_HOURS = 0.05


def say_costs(report: CostReport, form: Format) -> None:
    {Format.TABLE: _table, Format.CSV: _csv, Format.JSON: say_json}[form](report)


def _csv(report: CostReport) -> None:
    marks = ("price_is_estimated", "estimated_cost", "unpriced_hours")
    say_csv([("start", "end", report.by, "kind", "cost", *marks)])
    write = csv.writer(sys.stdout).writerow
    # Only the names are users' text, and each is made safe once, however many steps there are.
    names = [for_a_spreadsheet(row.name) for row in report.rows]
    for step, (start, end) in enumerate(pairwise(map(for_a_spreadsheet, report.times))):
        for name, row in zip(names, report.rows, strict=True):
            estimated = row.estimated_costs[step]
            marked = int(estimated > 0), estimated, row.unpriced[step]
            write((start, end, name, row.kind, row.costs[step], *marked))


def _table(report: CostReport) -> None:
    if report.start == report.end:
        return say(f"That period is outside the history, which is nearest at {moment(report.end)}.")
    say(f"From {moment(report.start)} to {moment(report.end)}:")
    # A young cluster has cost less than a cent.
    digits = 2 if report.cost >= 10 else 4
    lines = [(it.name, it.cost, it.price_is_estimated, it.unpriced_hours) for it in report.rows]
    lines.append(("(total)", report.cost, report.price_is_estimated, report.unpriced_hours))
    name, width = report.by.removeprefix("label:").upper(), len(f"{report.cost:,.{digits}f}")

    def money(cost: float, is_estimated: bool) -> str:
        return f"{cost:>{width},.{digits}f}{'*' if is_estimated else ''}"

    rows = [
        (
            title,
            money(cost, is_estimated),
            f"{cost / report.cost:6.1%}" if report.cost else "",
            f"{hours:,.1f}" if hours >= _NOTABLE_HOURS else "",
        )
        for title, cost, is_estimated, hours in lines
    ]
    has_unpriced = report.unpriced_hours >= _NOTABLE_HOURS or (
        report.unpriced_hours and not report.cost
    )
    columns = 4 if has_unpriced else 3
    say_table((name, "COST", "SHARE", "UNPRICED HOURS")[:columns], [row[:columns] for row in rows])
    if len(report.times) > 2:
        say()
        steps = [
            (moment(at), row.name, money(row.costs[step], row.estimated_costs[step] > 0))
            for step, at in enumerate(report.times[:-1])
            for row in report.rows
            if row.costs[step]
        ]
        say_table(("FROM", name, "COST"), steps)
    if report.price_is_estimated:
        say(ESTIMATED)
    if has_unpriced:
        say("Unpriced hours add no cost: their machines have no price, or are in no managed group.")
    if any(row.kind == UNATTRIBUTED for row in report.rows):
        say("(unattributed) is for a time of which the history has the machines, but not the pods.")
    if report.is_prorated:
        say("Pruned events leave whole hours, so a part of an hour is divided as that hour was.")
    return None
