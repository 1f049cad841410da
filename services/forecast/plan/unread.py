"""Notes on the objects of the files that a plan makes nothing of."""

from collections import Counter

from services.forecast.plan.dump import Dump, Item
from services.forecast.plan.observed import Observed
from services.forecast.plan.workloads import CRON_JOBS, RESOURCES


def note_unread(observed: Observed, dump: Dump) -> None:
    for item in dump.of(CRON_JOBS):
        observed.starts_no_pod(
            item.name, "a CronJob waits for its schedule; to price one run, give it as a Job"
        )
    others = Counter[str]()
    for group, item in dump.unused():
        if item.kind in RESOURCES and "." not in group:
            served = RESOURCES[item.kind].api_version
            observed.refuse(item.name, f"its apiVersion is not served; write {served}")
        elif _may_start_pods(group, item):
            observed.starts_no_pod(item.name, "the plan does not know its kind's controller")
        else:
            others[item.kind] += 1
    if unused := ", ".join(f"{count} {kind}" for kind, count in others.items()):
        observed.note(f"These play no part: {unused}.")


def _may_start_pods(group: str, item: Item) -> bool:
    is_custom = "." in group and not group.endswith((".k8s.io", "cluster.x-k8s.io"))
    return is_custom or b'"containers":' in item.body
