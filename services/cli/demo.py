"""`tidemark demo`. The sandbox is imported late, so that the other commands start quickly."""

from typing import Annotated

import typer

app = typer.Typer()

Keep = Annotated[
    bool,
    typer.Option("--keep", help="Afterwards, print the kubeconfig and keep running until Ctrl-C."),
]


@app.callback(invoke_without_command=True)
def demo(context: typer.Context, keep: Keep = False) -> None:
    """Watch Tidemark scale a throwaway cluster: a real control plane with simulated machines."""
    if context.invoked_subcommand is None:
        from services.sandbox.demo import scaling, show

        show.perform(scaling.STORY, keep=keep)
