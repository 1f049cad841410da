"""A queue worker goes to zero with its node, wakes with its nodes on the way, and sleeps again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.text import Text

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL, Sandbox
from services.sandbox.demo.story import Narrator, Story
from services.sandbox.demo.view import cluster_of
from services.sandbox.metrics_api import MetricsApi, serve_metrics

QUEUE = "videos_waiting"
ENCODER = manifests.deployment("encoder", 1, cpu="6", node_selector={POOL_LABEL: "gpu"})
HPA = manifests.hpa(ENCODER, manifests.metric(QUEUE, average="10"), idle_time="3s")
FLAGS = (
    "--scale-down-unneeded-time=2s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=500ms",
)


class Sleep:
    """The story of `tidemark demo zero`, and its picture."""

    metrics: MetricsApi

    @asynccontextmanager
    async def prepare(self, sandbox: Sandbox) -> AsyncIterator[None]:
        async with serve_metrics(sandbox) as self.metrics:
            self.metrics.set(QUEUE, 4)
            yield

    def draw(self, narrator: Narrator) -> RenderableType:
        waiting = self.metrics.gauges[QUEUE].values[0]
        return Stack(Text(f"queue: {waiting} videos", "bold"), cluster_of(narrator.sandbox))

    async def tell(self, narrator: Narrator) -> None:
        sandbox = narrator.sandbox
        narrator.begin("An idle worker sleeps")
        await sandbox.add_group("gpu", cpu="8", replicas=1)
        await sandbox.create(ENCODER, HPA)
        await narrator.expect(
            "An encoder runs on a costly node. Its HPA has a minimum of 1, and one annotation.",
            lambda: len(sandbox.running("encoder")) == 1,
        )
        await self._fall_asleep(narrator)
        await self._wake(narrator)
        await self._hand_over(narrator)
        narrator.begin("Back to zero")
        await self._fall_asleep(narrator)

    async def _fall_asleep(self, narrator: Narrator) -> None:
        sandbox = narrator.sandbox
        narrator.say("The queue empties.")
        self.metrics.set(QUEUE, 0)
        await narrator.expect(
            "Tidemark put the encoder to sleep.", lambda: not sandbox.pods("encoder")
        )
        await narrator.expect(
            "The empty nodes went by the usual rules: no pod, no machine, no cost.",
            lambda: not sandbox.machines() and sandbox.replicas("gpu") == 0,
        )

    async def _wake(self, narrator: Narrator) -> None:
        sandbox, counts = narrator.sandbox, set()
        narrator.begin("Pods and nodes in one decision")
        sandbox.controllers.manager.deployments.on_change.append(lambda g: counts.add(g.replicas))
        narrator.say("30 videos arrive. The HPA aims at 10 for each pod, but does nothing at zero.")
        self.metrics.set(QUEUE, 30)
        await narrator.expect("3 encoders run.", lambda: len(sandbox.running("encoder")) == 3)
        narrator.confirm(
            "Their 3 machines were asked for once, with the wake.", counts - {0} == {3}
        )

    async def _hand_over(self, narrator: Narrator) -> None:
        sandbox = narrator.sandbox
        narrator.begin("The HPA takes over")
        narrator.say("The queue grows to 50.")
        self.metrics.set(QUEUE, 50)
        await narrator.expect(
            "Kubernetes' own HPA controller asked for 5 encoders, and they run on 5 nodes.",
            lambda: len(sandbox.running("encoder")) == sandbox.replicas("gpu") == 5,
        )


def story() -> Story:
    sleep = Sleep()
    return Story(FLAGS, sleep.tell, prepare=sleep.prepare, draw=sleep.draw)
