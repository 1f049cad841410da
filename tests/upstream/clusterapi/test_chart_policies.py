"""The chart's admission policies see what Cluster API's real webhooks have made of each write."""

import pytest

from tests.e2e.deploy.pods import kubeconfig_of
from tests.e2e.deploy.tools import Namespace
from tests.e2e.harness import BRIEF, HASTY, eventually, leftovers, work
from tests.upstream.clusterapi.test_scaling import SLOW_S


@pytest.mark.timeout(900)
async def test_a_group_grows_and_empties_under_the_actuators_own_token(
    sandbox, kubeconfig, launcher, tmp_path
):
    namespace = Namespace(kubeconfig, "chart")
    await namespace.create()
    await namespace.install({})
    limited = await kubeconfig_of(namespace, "tidemark-all", tmp_path / "actuator")
    await sandbox.add_group("workers")
    await sandbox.create(app := work("app", 2, "workers", cpu="3"))

    flags = (f"--kubeconfig={limited}", "--address=127.0.0.1:0", *HASTY, *BRIEF)
    tidemark = launcher.exactly("run", *flags)
    await eventually(lambda: len(sandbox.running("app")) == 2, SLOW_S)
    await sandbox.scale(app, 0)
    await eventually(lambda: not sandbox.machines() and not sandbox.replicas("workers"), SLOW_S)
    await tidemark.removals_ended()

    assert "Tidemark may" not in (tmp_path / "tidemark.log").read_text()
    assert await tidemark.events("removal_aborted") == leftovers(sandbox) == []
    await namespace.empty()
