"""A queue worker goes to zero with its node, wakes with its nodes on the way, and sleeps again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.text import Text

from services.sandbox import manifests
from services.sandbox.demo.scene import Scene, Story
from services.sandbox.demo.view import cluster_of
from services.sandbox.metrics_api import MetricsApi, serve_metrics
from services.sandbox.stage import POOL_LABEL, Stage

QUEUE = "videos_waiting"
ENCODER = manifests.deployment("encoder", 1, cpu="6", node_selector={POOL_LABEL: "gpu"})
HPA = manifests.hpa(ENCODER, manifests.metric(QUEUE, average="10"), idle_time="3s")
FLAGS = (
    "--scale-down-unneeded-time=2s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=500ms",
)


class _Teller:
    metrics: MetricsApi

    @asynccontextmanager
    async def prepare(self, stage: Stage) -> AsyncIterator[None]:
        async with serve_metrics(stage) as self.metrics:
            self.metrics.set(QUEUE, 4)
            yield

    def draw(self, scene: Scene) -> RenderableType:
        waiting = self.metrics.gauges[QUEUE].values[0]
        return Stack(Text(f"queue: {waiting} videos", "bold"), cluster_of(scene.stage))

    async def tell(self, scene: Scene) -> None:
        stage = scene.stage
        scene.begin("An idle worker sleeps")
        await stage.add_group("gpu", cpu="8", replicas=1)
        await stage.create(ENCODER, HPA)
        await scene.expect(
            "An encoder runs on a costly node. Its HPA has a minimum of 1, and one annotation.",
            lambda: len(stage.running("encoder")) == 1,
        )
        await self._fall_asleep(scene)
        await self._wake(scene)
        await self._hand_over(scene)
        scene.begin("Back to zero")
        await self._fall_asleep(scene)

    async def _fall_asleep(self, scene: Scene) -> None:
        stage = scene.stage
        scene.say("The queue empties.")
        self.metrics.set(QUEUE, 0)
        await scene.expect("Tidemark put the encoder to sleep.", lambda: not stage.pods("encoder"))
        await scene.expect(
            "The empty nodes went by the usual rules: no pod, no machine, no cost.",
            lambda: not stage.machines() and stage.replicas("gpu") == 0,
        )

    async def _wake(self, scene: Scene) -> None:
        stage, counts = scene.stage, set()
        scene.begin("Pods and nodes in one decision")
        stage.controllers.manager.deployments.on_change.append(lambda g: counts.add(g.replicas))
        scene.say("30 videos arrive. The HPA aims at 10 for each pod, but does nothing at zero.")
        self.metrics.set(QUEUE, 30)
        await scene.expect("3 encoders run.", lambda: len(stage.running("encoder")) == 3)
        scene.confirm("Their 3 machines were asked for once, with the wake.", counts - {0} == {3})

    async def _hand_over(self, scene: Scene) -> None:
        stage = scene.stage
        scene.begin("The HPA takes over")
        scene.say("The queue grows to 50.")
        self.metrics.set(QUEUE, 50)
        await scene.expect(
            "Kubernetes' own HPA controller asked for 5 encoders, and they run on 5 nodes.",
            lambda: len(stage.running("encoder")) == stage.replicas("gpu") == 5,
        )


def story() -> Story:
    teller = _Teller()
    return Story(FLAGS, teller.tell, prepare=teller.prepare, draw=teller.draw)
