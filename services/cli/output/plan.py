"""A plan, in words."""

from events.wording import counted, listed
from services.cli.output.terminal import say, say_table
from services.cluster.prices import ESTIMATED, HOURS_A_MONTH
from services.forecast.plan.outcome import GroupPlan, Plan

MOST_NAMES = 5


def say_plan(plan: Plan) -> None:
    for name, change in plan.workloads.items():
        sizes = (("starts", change.added), ("stops", change.removed))
        doing = " and ".join(f"{verb} {counted(pods, 'pod')}" for verb, pods in sizes if pods)
        say(f"{name} {doing}.")
    for name, answer in plan.requests.items():
        say(f"ProvisioningRequest {name}: {answer}")
    _say_groups(plan)
    _say_unplaceable(plan.unplaceable)
    for name, why in plan.set_aside.items():
        say(f"Left out: {name}: {why}")
    for note in plan.notes:
        say(f"Note: {note}")


def _say_groups(plan: Plan) -> None:
    if not (plan.grow or plan.remove):
        say("Tidemark would buy nothing and remove nothing.")
        return
    sizes = sum(plan.grow.values()), len(plan.remove)
    bought, removed = (counted(size, "node") if size else "nothing" for size in sizes)
    say(f"Tidemark would buy {bought} and remove {removed}.")
    say()
    changed = {n: g for n, g in plan.groups.items() if _has_changed(g) or n in plan.grow}
    rows = [
        (
            name,
            f"{each.before} -> {each.after}",
            f"{each.price:.3f}{'*' * each.price_is_estimated}",
            f"{each.hourly_cost_after - each.hourly_cost_before:+.3f}",
        )
        for name, each in changed.items()
    ]
    say_table(("GROUP", "NODES", "PRICE/HOUR", "CHANGE/HOUR"), rows)
    if any(each.price_is_estimated for each in changed.values()):
        say(ESTIMATED)
    if committed := [name for name, each in plan.groups.items() if each.is_committed]:
        say(f"What is already paid for in {listed(committed)} is left out of the costs.")
    say()
    if plan.remove:
        say(f"Removed, once their timers run out: {', '.join(plan.remove)}.")
    cost = plan.hourly_cost
    say(
        f"{'Estimated cost' if cost.price_is_estimated else 'Cost'}: "
        f"{cost.before:.2f} -> {cost.after:.2f} an hour, "
        f"or {cost.change * HOURS_A_MONTH:+,.2f} a month."
    )


def _has_changed(group: GroupPlan) -> bool:
    return group.before != group.after or group.hourly_cost_before != group.hourly_cost_after


def _say_unplaceable(unplaceable: dict[str, str]) -> None:
    by_reason: dict[str, list[str]] = {}
    for pod, why in unplaceable.items():
        by_reason.setdefault(why, []).append(pod)
    for why, pods in by_reason.items():
        say()
        say(f"No node for {counted(len(pods), 'pod')}: {listed(pods, MOST_NAMES)}")
        say(f"  {why}")
