"""What a story has to work with, and how it says that something must happen."""

import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from rich.console import RenderableType

from services.common.errors import SetupError
from services.sandbox.autoscaler import Autoscaler
from services.sandbox.cluster import Sandbox, until

PATIENCE_S = 120
DATABASE = "tidemark.db"
OPEN_REMOVALS = """
    SELECT total(kind = 'removal_requested')
        - total(kind IN ('removal_finished', 'removal_aborted'))
    FROM events"""


@dataclass
class Narrator:
    """Tells a story line by line, and ends it with an error if an outcome does not come."""

    sandbox: Sandbox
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

    async def settle(self) -> None:
        """Wait for the log to record every removal's end, since people go on to read the log."""
        await until(lambda: self.query(OPEN_REMOVALS) == [(0,)], PATIENCE_S)

    def query(self, sql: str) -> list[Any]:
        path = (self.tidemark.folder / DATABASE).as_uri()
        with closing(sqlite3.connect(f"{path}?mode=ro", uri=True)) as database:
            return database.execute(sql).fetchall()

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
    """One demo: Tidemark's flags, what happens, and how it is drawn."""

    flags: Sequence[str]
    """For `tidemark run`, beside those that name the cluster."""
    tell: Callable[[Narrator], Awaitable[None]]
    provider: Sequence[str] = ("--cloud-provider=clusterapi",)
    prepare: Callable[[Sandbox], AbstractAsyncContextManager[dict[str, str] | None]] = lambda _: (
        nullcontext()
    )
    """Sets up what Tidemark needs to start, and may give it an environment."""
    draw: Callable[[Narrator], RenderableType] | None = None
    """Draws the cluster, in place of the default table of Machines."""
