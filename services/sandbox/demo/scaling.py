"""The default story: up, held, killed, and down to zero."""

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from services.sandbox.clusterapi import Cause
from services.sandbox.demo.story import Narrator, Story
from services.sandbox.wire import Json, Node

SHOP = manifests.deployment("shop", 6, node_selector={POOL_LABEL: "web"})
ENCODER = manifests.deployment("encoder", 0, cpu="8", node_selector={POOL_LABEL: "batch"})


async def tell(narrator: Narrator) -> None:
    web = await _burst(narrator)
    await _grow_from_zero(narrator)
    await _hold_for_a_rollout(narrator, web)
    await _kill_mid_removal(narrator)
    await _shrink_to_zero(narrator)


async def _burst(narrator: Narrator) -> Json:
    sandbox = narrator.sandbox
    narrator.begin("A burst")
    two_at_a_time = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
    web = await sandbox.add_group("web", replicas=2, strategy=two_at_a_time)
    await sandbox.add_group("batch", cpu="8")
    await sandbox.create(SHOP, ENCODER)
    await narrator.expect(
        "The shop runs 6 pods on 2 nodes.", lambda: len(sandbox.running("shop")) == 6
    )
    narrator.say("Traffic jumps, and it needs 24. Most of them fit nowhere.")
    await sandbox.scale(SHOP, 24)
    await narrator.expect("All 24 run.", lambda: len(sandbox.running("shop")) == 24)
    narrator.confirm("Tidemark added the 4 nodes that they needed.", sandbox.replicas("web") == 6)
    return web


async def _grow_from_zero(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("Scale-up from zero")
    narrator.say("3 encoders ask for the batch group, which has no node to take as a model.")
    await sandbox.scale(ENCODER, 3)
    await narrator.expect(
        "Sized by what it declares, the group grew to 3, and they run.",
        lambda: len(sandbox.running("encoder")) == sandbox.replicas("batch") == 3,
    )


async def _hold_for_a_rollout(narrator: Narrator, web: Json) -> None:
    sandbox = narrator.sandbox
    narrator.begin("A rollout holds scale-down")
    old = {node.metadata.name for node in sandbox.nodes("web")}
    touched: list[str] = []

    def notice(node: Node) -> None:
        if node.metadata.name in old and node.is_being_removed:
            touched.append(node.metadata.name)

    sandbox.controllers.manager.nodes.on_change.append(notice)
    # The rollout waits for the other group to shrink, so that a slow computer sees the same story.
    sandbox.controllers.configure("default/web", never_boots=True)
    await sandbox.roll_out(web)
    narrator.say("Someone upgrades the web group, and then demand falls in both groups.")
    await sandbox.scale(SHOP, 6)
    await sandbox.scale(ENCODER, 1)
    await narrator.expect("The batch group shrank to 1.", lambda: len(sandbox.nodes("batch")) == 1)
    narrator.say("A lower count for web could now cost a busy machine, so Tidemark waits.")
    sandbox.controllers.configure("default/web", never_boots=False)
    await narrator.expect(
        "The rollout replaced all 6 machines.",
        lambda: not any(node.metadata.name in old for node in sandbox.nodes("web")),
    )
    narrator.confirm("Tidemark touched none of them.", not touched)


async def _kill_mid_removal(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("Killed in the middle of a removal")
    await narrator.expect(
        "The hold is lifted, and Tidemark taints web's idle nodes.",
        lambda: any(node.is_being_removed for node in sandbox.nodes("web")),
    )
    narrator.tidemark.kill()
    marked = {node.metadata.name for node in sandbox.nodes("web") if node.is_being_removed}
    narrator.say("SIGKILL. A new process starts, with nothing but the log.")
    narrator.tidemark.start()
    await narrator.expect(
        "It went on where the old one was, and the tainted nodes are gone.",
        lambda: not any(node.metadata.name in marked for node in sandbox.nodes("web")),
    )
    await narrator.expect("The shop still runs.", lambda: len(sandbox.running("shop")) == 6)


async def _shrink_to_zero(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("Scale-down to zero")
    narrator.say("The work ends.")
    await sandbox.scale(SHOP, 0)
    await sandbox.scale(ENCODER, 0)
    await narrator.expect(
        "No machine is left.",
        lambda: (
            not sandbox.machines() and sandbox.replicas("web") == sandbox.replicas("batch") == 0
        ),
    )
    ours = [each for each in sandbox.controllers.deletions if each.cause != Cause.OLD_SET_SURPLUS]
    narrator.confirm(
        f"Tidemark deleted {len(ours)} machines, each by name and none with a pod on it.",
        all(each.cause == Cause.API and not each.pods for each in ours),
    )


STORY = Story(
    flags=(
        "--scale-down-unneeded-time=4s",
        "--scale-down-delay-after-add=0s",
        "--node-delete-delay-after-taint=2s",
    ),
    tell=tell,
)
