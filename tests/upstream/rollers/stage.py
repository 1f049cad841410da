"""Full nodes under a disruption budget, with a real roller and with or without Tidemark."""

import json

from services.sandbox.aws import Cause
from services.sandbox.aws.cloud import TIDEMARK
from tests.e2e.cleanup import empty
from tests.e2e.harness import HASTY, eventually
from tests.fakes import builders
from tests.fakes.rollers import AsgRoller, RollingUpdateHandler
from tests.fakes.rollers.asg_roller import TAG
from tests.fakes.rollers.shop import RolledShop

ASG_ROLLER, HANDLER = AsgRoller.name, RollingUpdateHandler.name
SETTINGS = {
    ASG_ROLLER: {
        "ROLLER_ASG": "web",
        "ROLLER_INTERVAL": "1s",
        "ROLLER_ORIGINAL_DESIRED_ON_TAG": "true",
    },
    HANDLER: {"AUTO_SCALING_GROUP_NAMES": "web", "EXECUTION_INTERVAL": "1", "ENVIRONMENT": "dev"},
}
PASS_ENDS = {ASG_ROLLER: "Sleeping ", HANDLER: "Execution took "}
SHORT_MEMORY = (
    "--foreign-claim-grace=5s",
    "--unremovable-node-recheck-timeout=1s",
    "--scale-down-delay-after-failure=1s",
)
STOP_S = 3
ROLL_S = 400
"""The handler lists nodes only every 10 s, and both rollers retry an eviction after 5 s."""


class Stage:
    def __init__(self, account, start_tidemark, start_roller):
        self.cloud, self.sandbox = account.cloud, account.sandbox
        self._account = account
        self._start_tidemark, self._start_roller = start_tidemark, start_roller

    async def open(self, roller, settings=None, *, nodes=8, alone=False, **options):
        """Everything runs and is at rest. `settings` are the roller's own variables."""
        self.shop = shop = RolledShop(self._account, nodes, STOP_S, **options)
        await shop.open()
        await self.sandbox.create(builders.disruption_budget("shop", max_unavailable=1))
        await eventually(lambda: shop.rests_at(nodes))
        self.fewest_running = shop.running
        self.sandbox.controllers.manager.pods.on_change.append(self._count_running)
        if not alone:
            self.tidemark = self._start_tidemark(*HASTY, *SHORT_MEMORY)
            await self.tidemark.logged("group_adopted")
        self.roller = self._start_roller(roller, settings or {})
        await self.passes(1)
        return shop

    async def passes(self, more):
        def done():
            return self.roller.output().count(PASS_ENDS[self.roller.name])

        goal = done() + more
        await eventually(lambda: done() >= goal)

    async def rolled(self, nodes):
        await eventually(lambda: self.shop.rests_at(nodes) and not self.shop.outdated, ROLL_S)

    async def replaced(self, machines):
        await eventually(lambda: len(self._named_by_roller()) >= machines, ROLL_S)

    async def clear(self):
        """End a run that had no Tidemark, so that another can begin from nothing."""
        self.roller.stop()
        scaling, group = self.cloud.scaling, self.shop.group
        self.sandbox.controllers.manager.pods.on_change.remove(self._count_running)
        scaling.set_count(group, 0, "the test")
        await empty(self.sandbox)
        await eventually(lambda: not (group.instances or self.sandbox.nodes()))
        scaling.writes.clear()
        scaling.terminations.clear()

    async def why(self):
        return json.loads(await self.tidemark.cli("why", "group", "web", "--json"))

    def writes(self, caller=TIDEMARK):
        return [each for each in self.cloud.scaling.writes if each.caller == caller]

    def story(self):
        scaling = self.cloud.scaling
        lines = [
            (w.at, f"{w.caller}: {w.before} to {w.after} {w.instance}") for w in scaling.writes
        ]
        lines += [
            (t.at, f"{t.instance.id} ends: {t.cause} {t.caller} {t.pods or ''}")
            for t in scaling.terminations
        ]
        tags = [group.tags.get(TAG) for group in scaling.groups.values()]
        return [*(f"{at:.1f} {line}" for at, line in sorted(lines)), f"{TAG}: {tags}"]

    def _named_by_roller(self):
        ended = self.cloud.scaling.terminations
        return [e for e in ended if (e.cause, e.caller) == (Cause.NAMED, self.roller.name)]

    def _count_running(self, _pod):
        self.fewest_running = min(self.fewest_running, self.shop.running)
