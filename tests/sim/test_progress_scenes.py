"""Tidemark gets on, and buys nothing in vain. Each scene must fail with its safeguard off."""

from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from events.entries import UnreadableEvent
from events.intents import LogRewound, RemovalRequested
from events.outcomes import Denial, Denier
from events.reasons import Verb
from events.state import State
from events.verdicts import GroupBackedOff
from services.actuator.removal import drainer
from services.cluster.budgets import BudgetIndex
from services.decider import decider
from services.decider.evacuations import EvacuationPlan
from services.decider.scale_down import candidates
from services.providers.clusterapi.deletion import MachineDeletion
from services.roller_coordinator import rolling
from services.roller_coordinator.requests import ROLL_REQUESTS
from services.runtime import rewinds
from services.sandbox.aws.model import ZONES
from services.sandbox.clusterapi.api import MAX_SIZE
from store import checkpoints
from store.log import LAST_POSITION, Log
from tests.sim import test_blocked_rolls as blocked_rolls
from tests.sim import test_scale_down as scale_down
from tests.sim.aws.rolls import OWN
from tests.sim.aws.shop import open_shop
from tests.sim.checks.violation import Violation
from tests.sim.fleet import EMBEDDED, LEISURELY, SPLIT
from tests.sim.kube.budgets import BUDGETS
from tests.sim.people import Operator
from tests.sim.test_availability import story
from tests.sim.test_aws_rolls import ONE_BY_ONE
from tests.sim.test_evacuations import need_red, people_of
from tests.sim.test_kept_nodes import without_rule
from tests.sim.test_lost_orders import order_unled_and_restore
from tests.sim.test_safeguards import always
from tests.sim.test_scale_down import staged


def a_new_node_has_a_label_that_an_order_evacuates():
    """Neither the template nor the group's other nodes foretell the label.

    Its value is the pool's name, since the simulator's rule knows only pools, groups and zones.
    """
    with story(EMBEDDED) as told:

        def label(node):
            told.storage.patch("nodes", node, {"metadata": {"labels": {"rack": "general"}}})

        def label_if_new(change):
            if not change.old:
                told.later(0, label, change.new["metadata"]["name"])

        label(told.idle)
        told.wait(1)
        told.storage.listeners["nodes"].append(label_if_new)
        people_of(told).command(Verb.EVACUATE, "rack=general")
        told.wait_for(lambda: told.sim.auditor.state.evacuations.standing, within_s=5)
        need_red(told)
        told.wait(70)

        assert told.tally["raised"] == 1, "the group grew again"


def an_unready_pod_is_under_a_budget_that_lets_only_such_pods_go():
    with staged(1) as stage:
        stage.run_app("web", *stage.spare, max_unavailable=0)
        policy = {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
        stage.storage.patch(BUDGETS, "default/web", policy)
        [pod] = (key for key in stage.storage["pods"] if key.startswith("default/web"))
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        stage.later(10, stage.storage.patch, "pods", pod, unready)
        stage.run(until=130)

        assert stage.sim.referee.tally["deleted"] == 1, "the node stayed"


@contextmanager
def with_a_corrupt_checkpoint():
    with staged(0) as stage:
        stage.run(until=220)
        corrupted = stage.sim.database.raw.execute("UPDATE checkpoints SET state = zeroblob(64)")
        assert corrupted.rowcount
        yield stage


def a_restart_finds_a_corrupt_checkpoint():
    with with_a_corrupt_checkpoint() as stage:
        sim = stage.sim
        sim.fleet.kill(*sim.fleet.running(), down_s=1)
        sim.demand.scale("big", 2)
        sim.loop.run_until(360)

        assert sim.auditor.state.intents[stage.name].floor == 2


def a_corrupt_checkpoint_grows_old_enough_to_replace_its_events():
    with with_a_corrupt_checkpoint() as stage:
        stage.sim.loop.run_until(900)

        [first] = stage.sim.database.raw.execute("SELECT min(position) FROM events").fetchone()
        assert first == 1, "events were pruned"


def a_rolled_pods_replacement_fits_no_node():
    tags = ONE_BY_ONE | {"tidemark.dev/canary-time": "0s"}
    settings = {"max_node_provision_time": timedelta(seconds=90)}
    how = {"layout": EMBEDDED, "pace": LEISURELY, "settings": settings, "zones": ZONES[:1]}
    with open_shop(OWN, pods=1, min_size=1, tags=tags, **how) as shop:
        shop.sim.demand.amend("shop", container={"resources": {"requests": {"cpu": "64"}}})
        shop.cloud.release(shop.group)
        shop.until(lambda: shop.group.desired == 2, patience_s=60)
        shop.wait(270)

        assert (shop.group.desired, shop.outdated) == (1, 1), "the surge stayed"


def the_maximum_falls_before_a_raise_is_sent():
    with staged(0) as stage:
        fleet = stage.sim.fleet
        fleet.settings = replace(fleet.settings, max_node_provision_time=timedelta(seconds=30))
        bounds = {"annotations": {MAX_SIZE: "1"}}
        stage.at("after", "floor_raised", lambda _: stage.group.edit(metadata=bounds))
        stage.sim.demand.scale("big", 2)
        stage.run(until=120)

        assert not stage.logged(GroupBackedOff), "the group was backed off"
        assert stage.sim.auditor.state.intents[stage.name].floor == 1


def a_pause_is_ordered_while_the_roller_is_down():
    with story(SPLIT) as told:
        told.fleet.kill(told.leader("roller"), down_s=100)
        told.operator.command(told.group, paused=True)
        told.wait(30)

        assert not told.sim.auditor.state.intents[told.group].holds
        assert not told.logged(RemovalRequested), "a removal began"


def a_rollout_begins_in_a_batch_and_has_yet_to_make_a_machine():
    """Once it has made one, there are too many machines for the lower count, which also tells."""
    with staged(3) as stage:

        def roll_out(_):
            stage.sim.world.configure(stage.name, preflight_blocked=True)
            stage.sim.world.roll_out(stage.name)

        stage.at("after", "DELETE machines", roll_out, 2)
        stage.run(until=100)

        assert stage.group.count == 4, "the count fell"


def a_rolls_pause_is_restored_away():
    with story(EMBEDDED) as told:
        operator = Operator(told.sim, told.sim.rng)
        operator.ask(told.group, ROLL_REQUESTS["start"])
        told.wait(1)
        pause = partial(operator.ask, told.group, ROLL_REQUESTS["pause"])
        order_unled_and_restore(told, pause, told.fleet.running())

        assert told.sim.auditor.state.stopped_rolls(), "the pause was lost"


def a_webhook_denies_an_eviction():
    denial = Denial(500, Denier.WEBHOOK, "a.b")
    message = 'admission webhook "a.b" denied the request: no'
    with pytest.MonkeyPatch.context() as patch:
        scale_down.test_a_refused_drain_is_named_and_delays_no_other(patch, denial, message, 6)


async def whether_or_not_it_can_be_read(log, at_most=LAST_POSITION):
    row = await log.read(checkpoints.nearest, at_most)
    return checkpoints.unpack(*row) if row else State()


def always_sound(_packed):
    yield
    return True


def emptiest_first(cluster, group):
    old = [each for each in group.ready if group.is_outdated(each.machine)]
    return sorted(old, key=lambda each: cluster.snapshot.node_infos[each.node.name].utilization())


OWN_SCENES = {
    "closing a group for its new node's label": (
        a_new_node_has_a_label_that_an_order_evacuates,
        (EvacuationPlan, "_was_born_matching", always(False)),
        "grew again",
    ),
    "counting budgets as the Eviction API does": (
        an_unready_pod_is_under_a_budget_that_lets_only_such_pods_go,
        (BudgetIndex, "charged_for", BudgetIndex.covering),
        "the node stayed",
    ),
    "passing over a corrupt checkpoint": (
        a_restart_finds_a_corrupt_checkpoint,
        (Log, "latest_checkpoint", whether_or_not_it_can_be_read),
        "cannot be read",
    ),
    "checking a checkpoint before pruning": (
        a_corrupt_checkpoint_grows_old_enough_to_replace_its_events,
        (checkpoints, "checking", always_sound),
        "events were pruned",
    ),
    "releasing a futile surge": (
        a_rolled_pods_replacement_fits_no_node,
        (rolling, "_is_surge_futile", always(False)),
        "the surge stayed",
    ),
    "withdrawing growth over the maximum": (
        the_maximum_falls_before_a_raise_is_sent,
        (decider, "withdrawals_over_maximums", always([])),
        "backed off",
    ),
    "the rule for pauses": (
        a_pause_is_ordered_while_the_roller_is_down,
        without_rule("GROUP_RULES", "pause"),
        "a removal began",
    ),
    "the look for a rollout before a decrement": (
        a_rollout_begins_in_a_batch_and_has_yet_to_make_a_machine,
        (MachineDeletion, "_is_calm", always(True)),
        "the count fell",
    ),
}
SAFEGUARDS = OWN_SCENES | {
    "the memory of stopped rolls": (
        a_rolls_pause_is_restored_away,
        (rewinds, "LogRewound", lambda position, *_: LogRewound(position)),
        "the pause was lost",
    ),
    "giving up at a final denial": (
        a_webhook_denies_an_eviction,
        (drainer, "is_final", always(False)),
        "DrainTimedOut",
    ),
    "the agreement on what a surge replaces": (
        blocked_rolls.test_the_surge_stays_if_the_only_node_that_could_do_without_it_is_pinned,
        (candidates, "next_to_replace", emptiest_first),
        "bought again",
    ),
}


@pytest.mark.parametrize("name", OWN_SCENES)
def test_tidemark_comes_through(name):
    OWN_SCENES[name][0]()


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_a_scene_fails_for_the_lack_of(name, monkeypatch):
    scene, patch, harm = SAFEGUARDS[name]
    monkeypatch.setattr(*patch)

    with pytest.raises((AssertionError, Violation, UnreadableEvent), match=harm):
        scene()
