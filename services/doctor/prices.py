"""Says which groups' prices are only estimates, and why."""

from collections import defaultdict
from collections.abc import Iterator

from events.state import State
from events.wording import listed
from services.cluster.groups import unclassified_groups
from services.cluster.prices import PriceSource, machine_price
from services.doctor.findings import DoctorFinding, Level

_DECLARE = "give each the annotation or tag tidemark.dev/price."


def check_prices(state: State) -> Iterator[DoctorFinding]:
    doubts: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for group in unclassified_groups(state):
        if (price := machine_price(group)).is_estimated:
            pending = "the provider did not answer in time" if group.spec.price_is_pending else ""
            doubts[price.source is PriceSource.SIZE, price.doubt or pending].append(group.name)
    for (is_by_size, doubt), names in doubts.items():
        how = "estimated from their size" if is_by_size else "only approximate"
        message = f"The prices of {listed(names)} are {how}{doubt and f': {doubt}'}."
        if is_by_size and doubt:
            yield DoctorFinding("prices", Level.WARNING, message, f"Mend that, or {_DECLARE}")
        else:
            yield DoctorFinding("prices", Level.NOTE, message, f"If you know them, {_DECLARE}")
    if state.groups and not doubts:
        yield DoctorFinding("prices", Level.OK, "Every group has a known price.")
