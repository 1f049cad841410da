"""`tidemark demo`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from services.common.errors import SetupError

app = typer.Typer()

Keep = Annotated[
    bool,
    typer.Option("--keep", help="Afterwards, print the kubeconfig and keep running until Ctrl-C."),
]


@app.callback(invoke_without_command=True)
def demo(context: typer.Context, keep: Keep = False) -> None:
    """Watch Tidemark scale a throwaway cluster: a real control plane with simulated machines."""
    if context.invoked_subcommand is None:
        from services.sandbox.demo import runner, scaling

        runner.run_demo(scaling.STORY, keep=keep)


@app.command()
def roll(keep: Keep = False) -> None:
    """Watch Tidemark replace an Auto Scaling group's nodes while demand moves, on a fake AWS."""
    if find_spec("aiobotocore") is None:
        raise SetupError("This demo needs the AWS SDK. Install tidemark-autoscaler[aws].")
    from services.sandbox.demo import rolling, runner

    runner.run_demo(rolling.story(), keep=keep)


@app.command()
def zero(keep: Keep = False) -> None:
    """Watch a queue worker and its nodes go to zero, and come back together when work arrives."""
    from services.sandbox.demo import runner, sleeping

    runner.run_demo(sleeping.story(), keep=keep)


@app.command()
def gpu(keep: Keep = False) -> None:
    """Watch GPU nodes come from zero for device claims, and go again, under the real scheduler."""
    from services.sandbox.demo import devices, runner

    runner.run_demo(devices.STORY, keep=keep)
