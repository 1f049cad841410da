"""The live picture: the story so far, every machine, and the tail of Tidemark's log."""

from collections import Counter
from collections.abc import Callable, Sequence

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from services.sandbox.autoscaler import MARKS
from services.sandbox.clusterapi.api import OUTDATED, Machine
from services.sandbox.demo.scene import Scene
from services.sandbox.stage import Stage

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
    scene: Scene, events: Sequence[str], height: int, draw: Callable[[Scene], RenderableType] | None
) -> RenderableType:
    story = _story(scene)
    groups = DRAWN_ROWS if draw else len(scene.stage.controllers.manager.deployments.items)
    # Three frames, the table's heading, and its footer take the rest.
    room = max(height - len(story.split()) - groups - 11, FEWEST_EVENTS)
    tail = Text("\n", no_wrap=True, overflow="ellipsis").join(map(Text, events[-room:]))
    state = "running" if scene.tidemark.children else "stopped"
    if scene.tidemark.kills:
        state += " again after SIGKILL"
    return Stack(
        Panel(story, title="The story", title_align="left"),
        Panel(
            draw(scene) if draw else cluster_of(scene.stage),
            title="The cluster",
            title_align="left",
        ),
        Panel(tail, title=f"Tidemark's log ({state})", title_align="left"),
    )


def _story(scene: Scene) -> Text:
    lines = [Text(f"✓ {chapter}", "green") for chapter in scene.finished]
    if scene.chapter:
        lines += [Text(f"▶ {scene.chapter}", "bold"), *(Text(f"  {each}") for each in scene.lines)]
    return Text("\n").join(lines)


def cluster_of(stage: Stage) -> RenderableType:
    pods_on = Counter(pod.spec.node_name for pod in stage.pods() if pod.is_workload)
    table = Table("group", "replicas", "machines, with the pods on each", box=None, pad_edge=False)
    for group in stage.controllers.manager.deployments.items.values():
        name = group.metadata.name
        boxes = (
            Text(f" {pods_on[machine.metadata.name]} ", STYLES[_state(stage, machine)])
            for machine in stage.machines(name)
        )
        table.add_row(name, str(group.replicas), Text(" ").join(boxes))
    pending = Text(f"{pods_on['']} pending", "bold yellow" if pods_on[""] else "")
    footer = Text.assemble(f"pods: {len(stage.running())} running, ", pending)
    return Stack(table, footer, legend())


def legend() -> Text:
    keys = (Text.assemble(("  ", style), f" {state}") for state, style in STYLES.items())
    return Text("  ").join(keys)


def _state(stage: Stage, machine: Machine) -> str:
    node = stage.controllers.manager.nodes.items.get(machine.node_name)
    if machine.deleting:
        return "deleting"
    if node is None:
        return "booting"
    if any(map(node.has_taint, MARKS)):
        return "tainted"
    return "outdated" if node.has_taint(OUTDATED) else "ready"
