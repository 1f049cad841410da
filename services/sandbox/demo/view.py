"""The live picture: the story so far, every machine, and the tail of Tidemark's log."""

from collections import Counter
from collections.abc import Callable, Sequence

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from services.sandbox.cluster import Sandbox
from services.sandbox.clusterapi.api import OUTDATED, Machine
from services.sandbox.demo.story import Narrator

STYLES = {
    "booting": "black on yellow",
    "ready": "black on green",
    "outdated": "black on cyan",
    "tainted": "white on magenta",
    "deleting": "white on red",
}
FEWEST_EVENTS = 3
DRAWN_ROWS = 2


def picture(
    narrator: Narrator,
    events: Sequence[str],
    height: int,
    draw: Callable[[Narrator], RenderableType] | None,
) -> RenderableType:
    story = _story(narrator)
    groups = DRAWN_ROWS if draw else len(narrator.sandbox.controllers.manager.deployments.items)
    # Three frames, the table's heading, and its footer take the rest.
    room = max(height - len(story.split()) - groups - 11, FEWEST_EVENTS)
    tail = Text("\n", no_wrap=True, overflow="ellipsis").join(map(Text, events[-room:]))
    state = "running" if narrator.tidemark.children else "stopped"
    if narrator.tidemark.kills:
        state += " again after SIGKILL"
    return Stack(
        Panel(story, title="The story", title_align="left"),
        Panel(
            draw(narrator) if draw else cluster_of(narrator.sandbox),
            title="The cluster",
            title_align="left",
        ),
        Panel(tail, title=f"Tidemark's log ({state})", title_align="left"),
    )


def _story(narrator: Narrator) -> Text:
    lines = [Text(f"✓ {chapter}", "green") for chapter in narrator.finished]
    if narrator.chapter:
        lines += [
            Text(f"▶ {narrator.chapter}", "bold"),
            *(Text(f"  {each}") for each in narrator.lines),
        ]
    return Text("\n").join(lines)


def cluster_of(sandbox: Sandbox) -> RenderableType:
    pods_on = Counter(pod.spec.node_name for pod in sandbox.pods() if pod.is_workload)
    table = Table("group", "replicas", "machines, with the pods on each", box=None, pad_edge=False)
    for group in sandbox.controllers.manager.deployments.items.values():
        name = group.metadata.name
        boxes = (
            Text(f" {pods_on[machine.metadata.name]} ", STYLES[_state(sandbox, machine)])
            for machine in sandbox.machines(name)
        )
        table.add_row(name, str(group.replicas), Text(" ").join(boxes))
    pending = Text(f"{pods_on['']} pending", "bold yellow" if pods_on[""] else "")
    footer = Text.assemble(f"pods: {len(sandbox.running())} running, ", pending)
    return Stack(table, footer, legend())


def legend() -> Text:
    keys = (Text.assemble(("  ", style), f" {state}") for state, style in STYLES.items())
    return Text("  ").join(keys)


def _state(sandbox: Sandbox, machine: Machine) -> str:
    node = sandbox.controllers.manager.nodes.items.get(machine.node_name)
    if machine.deleting:
        return "deleting"
    if node is None:
        return "booting"
    if node.is_being_removed:
        return "tainted"
    return "outdated" if node.has_taint(OUTDATED) else "ready"
