"""A plan, in words."""

from collections.abc import Collection

from services.cli.output import say, say_table
from services.history.plan.outcome import Plan

MOST_NAMES = 5


def say_plan(plan: Plan) -> None:
    for name, change in plan.workloads.items():
        sizes = (("starts", change.added), ("stops", change.removed))
        doing = " and ".join(f"{verb} {_counted(pods, 'pod')}" for verb, pods in sizes if pods)
        say(f"{name} {doing}.")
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
    bought, removed = (_counted(size, "node") if size else "nothing" for size in sizes)
    say(f"Tidemark would buy {bought} and remove {removed}.")
    say()
    changed = {n: g for n, g in plan.groups.items() if g.before != g.after or n in plan.grow}
    rows = [
        (
            name,
            f"{each.before} -> {each.after}",
            f"{each.price_per_hour:.3f}{'*' * each.price_is_estimated}",
            f"{(each.after - each.before) * each.price_per_hour:+.3f}",
        )
        for name, each in changed.items()
    ]
    say_table(("GROUP", "NODES", "PRICE/HOUR", "CHANGE/HOUR"), rows)
    if any(each.price_is_estimated for each in changed.values()):
        say("* Estimated from its size. Set --group-price, or the annotation tidemark.dev/price.")
    say()
    if plan.remove:
        say(f"Removed, once their timers run out: {', '.join(plan.remove)}.")
    cost = plan.cost
    say(
        f"Cost: {cost.before:.2f} -> {cost.after:.2f} an hour, "
        f"or {cost.change_per_month:+,.2f} a month."
    )


def _say_unplaceable(unplaceable: dict[str, str]) -> None:
    by_reason: dict[str, list[str]] = {}
    for pod, why in unplaceable.items():
        by_reason.setdefault(why, []).append(pod)
    for why, pods in by_reason.items():
        say()
        say(f"No node for {_counted(len(pods), 'pod')}: {_some(pods)}")
        say(f"  {why}")


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(list(names)[:MOST_NAMES]) + more


def _counted(amount: int, thing: str) -> str:
    return f"{amount} {thing}{'' if amount == 1 else 's'}"
