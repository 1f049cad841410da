"""The sandbox, a fake AWS account, and the real rollers as child processes."""

import shutil
from dataclasses import replace

import pytest

from services.sandbox.aws.account import FLAGS, QUICK, open_account
from services.sandbox.aws.http import sdk_environment
from services.sandbox.processes import Processes
from tests.e2e.conftest import (  # noqa: F401
    embedded,
    kubeconfig,
    launcher,
    layout,
    management,
    real_crds,
    sandbox,
)
from tests.fakes.rollers.operations import ROLLERS_OPERATIONS
from tests.upstream.rollers.stage import SETTINGS, Stage

LINGERING = replace(QUICK, join_s=1, shutdown_s=1, unlist_s=3)
"""A terminated instance keeps its Node for one pass of a roller, and is listed for longer."""


@pytest.fixture
async def stage(sandbox, launcher, programs, tmp_path):  # noqa: F811
    home = tmp_path / "home"
    (home / ".kube").mkdir(parents=True)
    shutil.copy(sandbox.kubeconfig, home / ".kube/config")

    async with open_account(sandbox, LINGERING) as account:
        account.cloud.other_operations = ROLLERS_OPERATIONS
        launcher.provider_flags, launcher.environment = FLAGS, account.environment
        aws = sdk_environment(account.environment["AWS_ENDPOINT_URL"], {"HOME": str(home)})
        with Processes() as processes:

            def start_roller(name, settings):
                # The fake knows a caller by its access key.
                environment = aws | {"AWS_ACCESS_KEY_ID": name} | SETTINGS[name] | settings
                log = tmp_path / f"{name}.log"
                return processes.start(name, [programs(name)], log=log, env=environment)

            stage = Stage(account, launcher.embedded, start_roller)
            yield stage
            print("--- the count", *stage.story(), sep="\n")
            assert all(each.running for each in processes.started[-1:])
