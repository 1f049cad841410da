"""`tidemark why` and `tidemark savings`: questions about one moment of the log."""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import At, inquiry_at
from services.cli.output.terminal import say, say_json
from services.common.times import moment

if TYPE_CHECKING:
    from services.history.why import Answer


class Subject(StrEnum):
    """What `tidemark why` can be asked about."""

    POD = "pod"
    NODE = "node"
    GROUP = "group"
    WORKLOAD = "workload"
    REQUEST = "request"


Name = Annotated[
    str,
    typer.Argument(
        help="The whole name, or its last part if that is unique.",
        parser=AS_TEXT["parser"],
        metavar="NAME",
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="A pod's, workload's or request's.", **AS_TEXT),
]


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the garbage collector, which would take a fifth of the run and free little."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def why(
    subject: Annotated[Subject, typer.Argument(help="What NAME is.", case_sensitive=False)],
    name: Name,
    at: At = None,
    namespace: Namespace = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Say why a pod or request waits, a node stays, a group has its size or a workload sleeps."""
    with _uncollected():
        storage = storage_from(database, cluster)
        from services.history.why import QUESTIONS

    name = name.removeprefix(f"{subject}/") if subject is Subject.NODE or namespace else name
    if namespace and subject is Subject.WORKLOAD:
        name = _in_namespace(name, namespace)
    elif namespace and subject in (Subject.POD, Subject.REQUEST) and "/" not in name:
        name = f"{namespace}/{name}"

    async def answer() -> "Answer":
        async with storage.open_log() as log:
            return await QUESTIONS[subject](await inquiry_at(log, at), name)

    with _uncollected():
        (say_json if as_json else _say_answer)(asyncio.run(answer()))


def _in_namespace(name: str, namespace: str) -> str:
    """Add the namespace to "name", or to kubectl's "kind/name"."""
    *kind, last = name.split("/")
    return name if namespace in kind else "/".join((*kind, namespace, last))


def _say_answer(answer: "Answer") -> None:
    say(f"As of {moment(answer.at)}{f', position {answer.position}' if answer.position else ''}:")
    for sentence in answer.sentences:
        say(sentence)
    say(f"Next: {answer.next_step or 'Nothing needs doing.'}")


def savings(
    at: At = None,
    limit: Annotated[
        int, typed_flag("limit", "Spell out this many causes.", min=1, max=10**6)
    ] = 10,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Say what the cluster costs, how much of that is idle, and what keeps it so."""
    from services.cli.output.savings import say_savings
    from services.history.savings import Savings, savings_of

    async def read() -> Savings:
        async with storage_from(database, cluster).open_log() as log:
            return savings_of(await inquiry_at(log, at))

    report = asyncio.run(read())
    if as_json:
        say_json(report)
    else:
        say_savings(report, limit)
