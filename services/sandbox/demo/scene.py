"""What a story has to work with, and how it says that something must happen."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

from rich.console import RenderableType

from services.errors import SetupError
from services.sandbox.autoscaler import Autoscaler
from services.sandbox.stage import Stage, until

PATIENCE_S = 120
DATABASE = "tidemark.db"


@dataclass
class Scene:
    stage: Stage
    tidemark: Autoscaler
    on_line: Callable[[str], None]
    chapter: str = ""
    lines: list[str] = field(default_factory=list)
    """What has been told of this chapter."""
    finished: list[str] = field(default_factory=list)

    def begin(self, chapter: str) -> None:
        self.end()
        self.chapter = chapter
        self.on_line(chapter)

    def end(self) -> None:
        if self.chapter:
            self.finished.append(self.chapter)
        self.chapter, self.lines = "", []

    def say(self, line: str) -> None:
        self.lines.append(line)
        self.on_line(f"  {line}")

    async def expect(self, outcome: str, condition: Callable[[], object]) -> None:
        await until(lambda: condition() or self.tidemark.crashed, PATIENCE_S)
        self.confirm(outcome, bool(condition()))

    def confirm(self, outcome: str, happened: bool) -> None:
        if crashed := self.tidemark.crashed:
            raise SetupError(f"Tidemark stopped ({crashed.last_words()}). Read {crashed.log}.")
        if not happened:
            raise SetupError(
                f'The story broke off, as this did not happen: "{outcome}" '
                f"Tidemark's log and database are in {self.tidemark.folder}."
            )
        self.say(outcome)


@dataclass(frozen=True)
class Story:
    flags: Sequence[str]
    """For `tidemark run`, beside those that name the cluster."""
    tell: Callable[[Scene], Awaitable[None]]
    provider: Sequence[str] = ("--cloud-provider=clusterapi",)
    prepare: Callable[[Stage], AbstractAsyncContextManager[dict[str, str] | None]] = lambda _: (
        nullcontext()
    )
    """Sets up what Tidemark needs to start, and may give it an environment."""
    draw: Callable[[Scene], RenderableType] | None = None
    """In place of Cluster API's machines."""
