"""The default story: up, held, killed, and down to zero."""

from services.sandbox import manifests
from services.sandbox.autoscaler import MARKS
from services.sandbox.clusterapi import Cause
from services.sandbox.demo.scene import Scene, Story
from services.sandbox.stage import POOL_LABEL
from services.sandbox.wire import Json, Node

SHOP = manifests.deployment("shop", 6, node_selector={POOL_LABEL: "web"})
ENCODER = manifests.deployment("encoder", 0, cpu="8", node_selector={POOL_LABEL: "batch"})


async def tell(scene: Scene) -> None:
    web = await _burst(scene)
    await _grow_from_zero(scene)
    await _hold_for_a_rollout(scene, web)
    await _kill_mid_removal(scene)
    await _shrink_to_zero(scene)


async def _burst(scene: Scene) -> Json:
    stage = scene.stage
    scene.begin("A burst")
    two_at_a_time = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
    web = await stage.add_group("web", replicas=2, strategy=two_at_a_time)
    await stage.add_group("batch", cpu="8")
    await stage.create(SHOP, ENCODER)
    await scene.expect("The shop runs 6 pods on 2 nodes.", lambda: len(stage.running("shop")) == 6)
    scene.say("Traffic jumps, and it needs 24. Most of them fit nowhere.")
    await stage.scale(SHOP, 24)
    await scene.expect("All 24 run.", lambda: len(stage.running("shop")) == 24)
    scene.confirm("Tidemark added the 4 nodes that they needed.", stage.replicas("web") == 6)
    return web


async def _grow_from_zero(scene: Scene) -> None:
    stage = scene.stage
    scene.begin("Scale-up from zero")
    scene.say("3 encoders ask for the batch group, which has no node to take as a model.")
    await stage.scale(ENCODER, 3)
    await scene.expect(
        "Sized by what it declares, the group grew to 3, and they run.",
        lambda: len(stage.running("encoder")) == stage.replicas("batch") == 3,
    )


async def _hold_for_a_rollout(scene: Scene, web: Json) -> None:
    stage = scene.stage
    scene.begin("A rollout holds scale-down")
    old = {node.metadata.name for node in stage.nodes("web")}
    touched: list[str] = []

    def notice(node: Node) -> None:
        if node.metadata.name in old and _is_marked(node):
            touched.append(node.metadata.name)

    stage.controllers.manager.nodes.on_change.append(notice)
    # The rollout waits for the other group to shrink, so that a slow computer sees the same story.
    stage.controllers.configure("default/web", never_boots=True)
    await stage.roll_out(web)
    scene.say("Someone upgrades the web group, and then demand falls in both groups.")
    await stage.scale(SHOP, 6)
    await stage.scale(ENCODER, 1)
    await scene.expect("The batch group shrank to 1.", lambda: len(stage.nodes("batch")) == 1)
    scene.say("A lower count for web could now cost a busy machine, so Tidemark waits.")
    stage.controllers.configure("default/web", never_boots=False)
    await scene.expect(
        "The rollout replaced all 6 machines.",
        lambda: not any(node.metadata.name in old for node in stage.nodes("web")),
    )
    scene.confirm("Tidemark touched none of them.", not touched)


async def _kill_mid_removal(scene: Scene) -> None:
    stage = scene.stage
    scene.begin("Killed in the middle of a removal")
    await scene.expect(
        "The hold is lifted, and Tidemark taints web's idle nodes.",
        lambda: any(map(_is_marked, stage.nodes("web"))),
    )
    scene.tidemark.kill()
    marked = {node.metadata.name for node in stage.nodes("web") if _is_marked(node)}
    scene.say("SIGKILL. A new process starts, with nothing but the log.")
    scene.tidemark.start()
    await scene.expect(
        "It went on where the old one was, and the tainted nodes are gone.",
        lambda: not any(node.metadata.name in marked for node in stage.nodes("web")),
    )
    await scene.expect("The shop still runs.", lambda: len(stage.running("shop")) == 6)


async def _shrink_to_zero(scene: Scene) -> None:
    stage = scene.stage
    scene.begin("Scale-down to zero")
    scene.say("The work ends.")
    await stage.scale(SHOP, 0)
    await stage.scale(ENCODER, 0)
    await scene.expect(
        "No machine is left.",
        lambda: not stage.machines() and stage.replicas("web") == stage.replicas("batch") == 0,
    )
    ours = [each for each in stage.controllers.deletions if each.cause != Cause.OLD_SET_SURPLUS]
    scene.confirm(
        f"Tidemark deleted {len(ours)} machines, each by name and none with a pod on it.",
        all(each.cause == Cause.API and not each.pods for each in ours),
    )


def _is_marked(node: Node) -> bool:
    return any(map(node.has_taint, MARKS))


STORY = Story(
    flags=(
        "--scale-down-unneeded-time=4s",
        "--scale-down-delay-after-add=0s",
        "--node-delete-delay-after-taint=2s",
    ),
    tell=tell,
)
