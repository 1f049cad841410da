"""The side panel for a node, a pod, a workload or a group: `tidemark why`, with links."""

from collections.abc import Iterator
from datetime import datetime

import sqlalchemy as sa

from services.cluster.limits import GIB
from services.common.errors import SetupError
from services.history.why import QUESTIONS, Inquiry
from services.scheduling.matching import ZONE
from services.scheduling.node_info import NodeInfo, gpu_of
from services.web.views.detail import Detail, Gauge, Row
from services.web.views.parts import Link, label_of, unix
from store.tables import cost_accounts, cost_hours

INSTANCE_TYPE = "node.kubernetes.io/instance-type"


async def answer(inquiry: Inquiry, kind: str, name: str) -> Detail:
    try:
        found, state = await QUESTIONS[kind](inquiry, name), inquiry.state
    except SetupError:
        if kind == "workload" and (hour := await inquiry.records.log.read(_last_billed, name)):
            told = "It has no pods at this moment. Only its costs remember it."
            facts = [Row("Last ran in the hour from", at=unix(hour))]
            return Detail(kind, name, unix(hour), "gone", [told], facts=facts)
        raise
    detail = Detail(
        kind, found.name, None, label_of(found.status), found.sentences, found.next_step
    )
    if kind == "group":
        detail.group = found.name
    elif kind == "node" and found.name in state.nodes:
        _describe_node(inquiry, detail)
    elif kind == "node" and (life := await inquiry.records.life(name)):
        detail.group = life.group_name
    elif kind == "pod" and (pod := state.pods.get(found.name)) and pod.node:
        detail.facts.append(Row("Node", pod.node, link=Link("node", pod.node)))
    return detail


def _last_billed(connection: sa.Connection, cluster: str, owner: str) -> datetime | None:
    hours, accounts = cost_hours.c, cost_accounts.c
    its = sa.select(accounts.account).where(accounts.cluster == cluster, accounts.owner == owner)
    if not (found := connection.scalars(its).all()):
        return None
    query = sa.select(hours.started_at).where(hours.cluster == cluster, hours.account.in_(found))
    at: datetime | None = connection.scalar(query.order_by(hours.started_at.desc()).limit(1))
    return at


def _describe_node(inquiry: Inquiry, detail: Detail) -> None:
    state, cluster = inquiry.state, inquiry.cluster
    node = state.nodes[detail.title]
    detail.group = cluster.group_of.get(node.name, "")
    detail.add_facts(zone=node.labels.get(ZONE), type=node.labels.get(INSTANCE_TYPE))
    detail.meters = list(_meters(cluster.snapshot.node_infos[node.name]))
    pods = sorted(state.pods_on[node.name])
    detail.add_list("Pods", [Row(name, link=Link("pod", name)) for name in pods])


def _meters(info: NodeInfo) -> Iterator[Gauge]:
    for label, resource, unit, suffix in (
        ("CPU", "cpu", 1000, "cores"),
        ("Memory", "memory", GIB, "GiB"),
        ("GPUs", gpu_of(info.allocatable) or "", 1, ""),
    ):
        if whole := info.allocatable.get(resource):
            used = info.used.get(resource, 0)
            text = f"{round(used / unit, 1):g} of {round(whole / unit, 1):g} {suffix}"
            yield Gauge(label, used / whole, text.strip())
    if info.devices:
        share = info.devices.utilization()
        yield Gauge("Devices", share, f"{share:.0%}")
