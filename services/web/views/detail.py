"""The form of whatever the side panel shows."""

import msgspec

from services.web.views.parts import Link

MOST_ROWS = 200


class Row(msgspec.Struct, omit_defaults=True):
    """A line of the panel: a fact with its label, or an item of a list."""

    label: str = ""
    text: str = ""
    at: float | None = None
    money: float | None = None
    link: Link | None = None


class Listing(msgspec.Struct):
    """A list with a heading."""

    title: str
    rows: list[Row]
    total: int


class Gauge(msgspec.Struct):
    """How much of one of a node's resources is requested."""

    label: str
    share: float
    text: str


class Detail(msgspec.Struct):
    """The body of the panel."""

    kind: str
    title: str
    at: float | None = None
    """The moment that the other views can be shown at."""
    status: str = ""
    sentences: list[str] = []
    next_step: str = ""
    meters: list[Gauge] = []
    facts: list[Row] = []
    listings: list[Listing] = []
    group: str = ""

    def add_list(self, title: str, rows: list[Row]) -> None:
        if rows:
            self.listings.append(Listing(title, rows[:MOST_ROWS], len(rows)))

    def add_facts(self, **facts: object) -> None:
        self.facts += [
            Row(name.title(), str(it)) for name, it in facts.items() if it not in (None, "")
        ]
