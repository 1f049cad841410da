"""What the cluster benchmarks share: a sandbox, and any autoscaler run against it."""

import argparse
import asyncio
import sys
from contextlib import asynccontextmanager

from services.common.errors import SetupError
from services.sandbox import manifests
from services.sandbox.autoscaler import TIDEMARK, Autoscaler
from services.sandbox.cluster import POOL_LABEL, open_sandbox, until
from services.sandbox.clusterapi import Behaviour
from services.sandbox.control_plane import control_plane
from services.sandbox.processes import Processes

PATIENCE_S = 300
DEFAULT_COMMAND = (
    *TIDEMARK,
    "run",
    "--kubeconfig={kubeconfig}",
    "--cloud-provider=clusterapi",
    "--address=127.0.0.1:0",
    "--leader-elect=false",
)


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--api-version", choices=("v1beta1", "v1beta2"), default="v1beta2")
    parser.add_argument(
        "command",
        nargs="*",
        default=DEFAULT_COMMAND,
        help="After --, an autoscaler's command line, with {kubeconfig} for the sandbox's. "
        "It runs in a scratch folder. The default is Tidemark on SQLite.",
    )
    return parser


def run(benchmark, options):
    try:
        sys.exit(0 if asyncio.run(benchmark(options)) else 1)
    except SetupError as error:
        sys.exit(str(error))


@asynccontextmanager
async def rig(options, groups, boot_s, prepare=None):
    """Yields the sandbox and a way to wait, once the autoscaler has shown that it is at work."""
    behaviour = Behaviour(boot_s=boot_s)
    with control_plane() as kubeconfig, Processes() as processes:
        async with open_sandbox(
            kubeconfig, version=options.api_version, behaviour=behaviour
        ) as sandbox:
            command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in options.command]
            autoscaler = Autoscaler(processes, processes.folder, {"autoscaler": command})

            async def wait(condition):
                await until(lambda: condition() or autoscaler.crashed, PATIENCE_S)
                if autoscaler.crashed:
                    raise SetupError(f"The autoscaler stopped: {autoscaler.crashed.last_words()}")
                if not condition():
                    raise SetupError(f"The autoscaler had not finished after {PATIENCE_S} s.")

            for group in (*groups, "warm-up"):
                await sandbox.add_group(group, size=(0, 100))
            if prepare:
                await prepare(sandbox)
            autoscaler.start()
            await sandbox.create(manifests.pod("warm-up", node_selector={POOL_LABEL: "warm-up"}))
            await wait(lambda: sandbox.running("warm-up"))
            yield sandbox, wait
