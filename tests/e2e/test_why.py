"""What an operator is told, by the command and by Kubernetes Events, of a real cluster."""

import asyncio
import json

from services.actuator.reports.kube_events import EVENTS
from services.kube.objects import Object
from tests.e2e.harness import HASTY, PATIENCE_S, add_running_group, eventually, names, occupy, work

PINNED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


class Event(Object):
    message: str = ""


async def told(sandbox, node, reason):
    about = f"involvedObject.kind=Node,involvedObject.uid={node},reason={reason}"
    async with asyncio.timeout(PATIENCE_S):
        while True:
            events = await sandbox.workload.list(
                EVENTS.path("default/"), Event, {"fieldSelector": about}
            )
            if events:
                return [event.message for event in events]
            await asyncio.sleep(0.2)


async def test_the_command_and_the_events_give_the_same_reasons(sandbox, distributed):
    await add_running_group(sandbox, "asked", 2)
    kept, idle = names(sandbox.nodes())
    await occupy(sandbox, "pet", kept, cpu="100m", annotations=PINNED)
    await sandbox.create(work("giant", 1, "asked", cpu="64"))
    [pet] = names(sandbox.running("pet"))

    tidemark = distributed(*HASTY)

    await eventually(lambda: names(sandbox.nodes()) == [kept])
    await tidemark.removals_ended()
    [blocked] = await told(sandbox, kept, "ScaleDownBlocked")
    [removed] = await told(sandbox, idle, "ScaleDown")
    [giant] = set(names(sandbox.pods())) - {pet}
    stays, went, pending, group, what_if = await asyncio.gather(
        tidemark.cli("why", "node", kept),
        tidemark.cli("why", "node", idle),
        tidemark.cli("why", "pod", giant, "--json"),
        tidemark.cli("why", "group", "asked"),
        tidemark.cli("replay", "--set", "scale-down-enabled=false", "--json"),
    )
    cause = f"because pod default/{pet} is annotated as not safe to evict."
    assert cause in blocked
    assert cause in stays
    assert "because it was unneeded" in removed
    assert "because it was unneeded" in went
    assert "Lower the pod's request for cpu" in json.loads(pending)["next_step"]
    assert "from 2 to 1 by removing 1 machine" in group
    runs = json.loads(what_if)
    assert runs["changed"]["node_hours"] > runs["unchanged"]["node_hours"]
