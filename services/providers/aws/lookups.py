"""Instance refreshes and EKS node groups. Each costs a call per group, so is asked for seldom."""

from typing import NamedTuple

from events.groups import Veto, VetoKind
from services.providers.aws.api import AUTOSCALING, EKS, Aws, AwsError, Json, expect
from services.providers.aws.wire import Asg, Nodegroup, Refresh

REFRESHER, EKS_UPDATER = "instance refresh", "EKS"
REFRESH_RUNS = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")
MOST_PAGES = 5


class ManagedUpdates(NamedTuple):
    """What an instance refresh or EKS is doing to a group, and its EKS node group."""

    vetoes: tuple[Veto, ...] = ()
    nodegroup: Nodegroup | None = None


def nodegroup_key(asg: Asg) -> Json | None:
    cluster, name = asg.tags.get("eks:cluster-name"), asg.tags.get("eks:nodegroup-name")
    return {"clusterName": cluster, "nodegroupName": name} if cluster and name else None


async def describe_updates(aws: Aws, asg: Asg) -> ManagedUpdates:
    refresh = await refresh_veto(aws, asg.name)
    update = await _ask_eks(aws, key) if (key := nodegroup_key(asg)) else ManagedUpdates()
    return ManagedUpdates((refresh, *update.vetoes) if refresh else update.vetoes, update.nodegroup)


async def refresh_veto(aws: Aws, group: str) -> Veto | None:
    operation = "DescribeInstanceRefreshes"
    try:
        latest = await newest(aws, operation, group, "InstanceRefreshes", 5)
    except AwsError as error:
        if not error.denied:
            raise
        return _permission_veto(f"{AUTOSCALING}:{operation}")
    for refresh in (expect(each, Refresh, operation) for each in latest):
        if refresh.status in REFRESH_RUNS:
            return Veto(VetoKind.ROLLOUT, f"refresh {refresh.instance_refresh_id} runs", REFRESHER)
    return None


async def newest(aws: Aws, operation: str, group: str, key: str, count: int) -> list[Json]:
    """AWS lists the newest first, but a page can be short, even empty."""
    asked: Json = {"AutoScalingGroupName": group, "MaxRecords": count}
    items: list[Json] = []
    for _ in range(MOST_PAGES):
        page = await aws.call(AUTOSCALING, operation, asked)
        items += page.get(key, ())
        if len(items) >= count or not page.get("NextToken"):
            break
        asked = {**asked, "NextToken": page["NextToken"]}
    return items


async def _ask_eks(aws: Aws, key: Json) -> ManagedUpdates:
    operation = "DescribeNodegroup"
    try:
        reply = await aws.call(EKS, operation, key)
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            return ManagedUpdates()
        if not error.denied:
            raise
        return ManagedUpdates((_permission_veto(f"{EKS}:{operation}"),))
    nodegroup = expect(reply.get("nodegroup"), Nodegroup, operation)
    if nodegroup.status != "UPDATING":
        return ManagedUpdates((), nodegroup)
    detail = f"node group {key['nodegroupName']} is being updated"
    return ManagedUpdates((Veto(VetoKind.ROLLOUT, detail, EKS_UPDATER),), nodegroup)


def _permission_veto(action: str) -> Veto:
    # Growth goes on: a missing permission must not keep pods pending.
    return Veto(VetoKind.PAUSED, f"a roll by AWS could not be seen. Allow {action}")
