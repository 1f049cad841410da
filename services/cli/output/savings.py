"""A savings report, in words."""

from collections.abc import Sequence

from events.wording import counted, listed
from services.cli.output.terminal import say, say_table
from services.cluster.prices import ESTIMATED, HOURS_A_MONTH
from services.common.times import moment
from services.history.savings import Bill, IdleCost, Savings


def say_savings(report: Savings, limit: int) -> None:
    total = report.total
    say(f"As of {moment(report.at)}, position {report.position}:")
    if report.caveat:
        say(report.caveat)
    if not total.machines:
        say("The cluster has no machines, and costs nothing.")
        return
    cost = _money(total.hourly_cost, total.price_is_estimated)
    say(f"The cluster's {counted(total.machines, 'machine')}: {cost}.")
    idle = _money(total.hourly_idle_cost, total.price_is_estimated)
    say(f"Idle, as no pod requests it: {idle}, which is {_share(total)}.")
    if total.hourly_committed:
        paid = _money(total.hourly_committed, total.price_is_estimated)
        say(f"Already paid for, and so left out of every figure here: {paid}.")
    say()
    _say_groups(report)
    say()
    say("What keeps it so, dearest first:")
    for rank, finding in enumerate(report.findings[:limit], 1):
        _say_finding(rank, finding)
    _say_rest(report.findings[limit:])
    _say_consolidation(report)


def _say_groups(report: Savings) -> None:
    rows = [
        (
            name or "(no group)",
            bill.machines,
            f"{bill.hourly_cost:,.3f}{'*' * bill.price_is_estimated}",
            f"{bill.hourly_idle_cost:,.3f}",
            _share(bill),
        )
        for name, bill in report.groups.items()
    ]
    say_table(("GROUP", "MACHINES", "COST/HOUR", "IDLE/HOUR", "IDLE"), rows)
    if report.total.price_is_estimated:
        say(ESTIMATED)


def _say_finding(rank: int, finding: IdleCost) -> None:
    bill, more = finding.bill, len(finding.pods) - 1
    subject = f"{finding.reason.replace('_', ' ')} {finding.subject}".strip()
    likewise = f", and likewise {counted(more, 'more pod')}" if more > 0 else ""
    say()
    say(f"{rank}. {_money(bill.hourly_idle_cost, bill.price_is_estimated)} idle: {subject}")
    machines = counted(bill.machines, "machine")
    mark = "*" * bill.price_is_estimated
    say(f"   {machines} at {bill.hourly_cost:,.3f}{mark}: {listed(finding.nodes)}")
    say(f"   Why: {finding.why}{likewise}.")
    say(f"   Fix: {finding.fix or 'Nothing needs doing.'}")


def _say_rest(rest: Sequence[IdleCost]) -> None:
    if rest:
        is_estimated = any(each.bill.price_is_estimated for each in rest)
        idle = _money(sum(each.bill.hourly_idle_cost for each in rest), is_estimated)
        say()
        say(
            f"And {counted(len(rest), 'more cause')}, with {idle} idle. To see them, raise --limit."
        )


def _say_consolidation(report: Savings) -> None:
    if (freed := report.consolidation).nodes:
        say()
        say(
            f"Consolidation in {listed(freed.groups)} could remove "
            f"{counted(len(freed.nodes), 'node')} whose pods fit on the others now, and save "
            f"{_money(freed.hourly_saving, freed.price_is_estimated)}. "
            "Replacing nodes by cheaper ones is not counted."
        )


def _money(hourly: float, is_estimated: bool) -> str:
    return f"{hourly:,.3f}{'*' * is_estimated} an hour ({hourly * HOURS_A_MONTH:,.0f} a month)"


def _share(bill: Bill) -> str:
    return f"{bill.hourly_idle_cost / bill.hourly_cost if bill.hourly_cost else 0:.0%}"
