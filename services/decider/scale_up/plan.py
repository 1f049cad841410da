"""Raises floors: to each group's minimum, and for pods that fit nowhere."""

from collections import Counter
from collections.abc import Iterable, Mapping

from events.intents import FloorRaised
from events.reasons import (
    Bound,
    Closed,
    GrowthReason,
    HeadroomShort,
    Mismatch,
    Outbid,
    PassedOver,
    PodsPending,
    Rejection,
)
from events.verdicts import PodsJudged, Unplaceable
from services.cluster.closures import is_running
from services.cluster.limits import Leeway
from services.cluster.rollers import is_contested
from services.cluster.state import Census
from services.decider.demand import Demand, subjects
from services.decider.headroom import measures_of, nodes_short
from services.decider.scale_up.bursts import is_gathering
from services.decider.scale_up.estimator import Purchase
from services.decider.scale_up.options import Offer, OfferMaker
from services.decider.scale_up.simulation import Outlook
from services.scheduling.pod_classes import Kind

MOST_VERDICTS = 200
"""In one event, which has to fit a message. The rest follow in the next decision."""


def raise_to_minimums(census: Census) -> list[FloorRaised]:
    raises, leeway = [], None
    for fleet in census.fleets:
        floor = fleet.intent.floor
        least = min(fleet.minimum.min_size, fleet.group.max_size - fleet.intent.claimed)
        is_enforced = (
            fleet.settings.enforce_node_group_min_size or fleet.minimum.set_by is not Bound.GROUP
        )
        if (
            floor < least
            and is_enforced
            and not (
                is_running(fleet.record.back_off, census.clock)
                or is_contested(fleet.intent, census.clock)
            )
        ):
            leeway = leeway or Leeway.upward(census.state.settings, census.totals())
            if bought := leeway.take_up_to(fleet.footprint, least - floor):
                raises.append(FloorRaised(fleet.name, floor, floor + bought, (fleet.minimum,)))
    return raises


class Growth:
    """One plan for all demand, across all groups."""

    def __init__(self, census: Census, demand: Demand, offer_maker: OfferMaker) -> None:
        self._census, self._demand = census, demand
        self._purchase: Purchase | None = None
        self.is_gathering = False
        self._headroom = {
            fleet: each for fleet in census.fleets if (each := measures_of(census.state, fleet))
        }
        if (
            demand.wants
            or self._headroom
            or not all(census.snapshot.sites[node].is_empty for node in census.vacated)
        ):
            self._offers = offer_maker.offers(census)
            self._outlook = Outlook(census, demand, self._offers)
            unmet = self._outlook.wants
            self.is_gathering = is_gathering(census, demand, self._offers, unmet)
            if unmet and not self.is_gathering:
                self._purchase = Purchase(census, self._outlook.simulation, self._offers)
                self._purchase.provide(unmet)

    def raises(self) -> list[FloorRaised]:
        if self._purchase is None or not self._purchase.rows:
            return []
        new, awaited = self._placed(self._purchase)
        newest, raises = self._outlook.newest, list[FloorRaised]()
        for offer in new:
            reasons: tuple[GrowthReason, ...] = (
                *self._expected_among(new[offer]),
                PodsPending(dict(new[offer]), dict(awaited[offer]), newest),
                *(() if raises else self._passed_over(self._purchase)),
            )
            floor = offer.fleet.intent.floor
            raises.append(FloorRaised(offer.fleet.name, floor, floor + offer.bought, reasons))
        return raises

    def raises_for_headroom(self) -> list[FloorRaised]:
        """Asked once no pod needs a raise, so that at a limit pods come first."""
        if not self._headroom:
            return []
        census, grid, raises = self._census, self._outlook.simulation.grid, []
        leeway = Leeway.upward(census.state.settings, census.totals())
        for offer in self._offers:
            if measures := self._headroom.get(fleet := offer.fleet):
                rows = grid.open_among(self._outlook.rows_of(offer))
                short = nodes_short(measures, grid, rows, offer.blueprint.room)
                if bought := leeway.take_up_to(fleet.footprint, min(short, offer.stock)):
                    floor, why = fleet.intent.floor, HeadroomShort(short)
                    raises.append(FloorRaised(fleet.name, floor, floor + bought, (why,)))
        return raises

    @property
    def left(self) -> Mapping[Kind, int]:
        """How many pods of each kind no group takes."""
        return self._purchase.left if self._purchase else {}

    def verdicts(self) -> list[PodsJudged]:
        unplaceable = {
            each.subject: each for each in (*self._demand.hopeless, *self._unplaceable())
        }
        logged = self._census.state.verdicts.unplaceable
        changed = [each for each in unplaceable.values() if logged.get(each.subject) != each]
        relieved = tuple(subject for subject in logged if subject not in unplaceable)
        return [PodsJudged(tuple(changed[:MOST_VERDICTS]), relieved)] if changed or relieved else []

    def _expected_among(self, shapes: Counter[str]) -> list[GrowthReason]:
        expected = self._demand.expected.items()
        return [reason for kind, reasons in expected if kind.name in shapes for reason in reasons]

    def _placed(
        self, purchase: Purchase
    ) -> tuple[dict[Offer, Counter[str]], dict[Offer, Counter[str]]]:
        """For each group that grows, the pods on its new nodes, and those on any of its nodes."""
        outlook, growing = self._outlook, [offer for offer in self._offers if offer.bought]
        new = {offer: Counter[str]() for offer in growing}
        awaited = {offer: Counter[str]() for offer in growing}
        owners = {row: offer for offer in growing for row in outlook.rows_of(offer).tolist()}
        for offer in growing:
            for kind, pods in outlook.promised.get(offer, Counter[Kind]()).items():
                awaited[offer][kind.name] += pods
        for kind, row, pods in outlook.simulation.moves[outlook.mark.moves :]:
            if row in purchase.rows:
                new[purchase.rows[row]][kind.name] += pods
            if owner := purchase.rows.get(row) or owners.get(row):
                awaited[owner][kind.name] += pods
        return new, {offer: +pods for offer, pods in awaited.items()}

    def _passed_over(self, purchase: Purchase) -> tuple[PassedOver, ...]:
        kinds = list(self._outlook.wants)
        rejections = _grouped(
            (offer, _why_not(purchase, offer, kinds)) for offer in self._offers if not offer.bought
        )
        return (PassedOver(rejections),) if rejections else ()

    def _unplaceable(self) -> Iterable[Unplaceable]:
        if (purchase := self._purchase) is None:
            return
        for kind in purchase.left:
            if pods := self._demand.pods.get(kind):
                reasons = ((offer, purchase.refusal(offer, kind)) for offer in self._offers)
                rejections = _grouped(reasons)
                yield from (Unplaceable(subject, rejections) for subject in subjects(pods))


def _why_not(purchase: Purchase, offer: Offer, kinds: list[Kind]) -> Mismatch | Closed | Outbid:
    if purchase.can_buy(offer) and not all(map(offer.objection, kinds)):
        return Outbid()
    return purchase.refusal(offer, kinds[0])


def _grouped(reasons: Iterable[tuple[Offer, Mismatch | Closed | Outbid]]) -> tuple[Rejection, ...]:
    groups: dict[Mismatch | Closed | Outbid, list[str]] = {}
    for offer, reason in reasons:
        groups.setdefault(reason, []).append(offer.fleet.name)
    return tuple(Rejection(reason, tuple(names)) for reason, names in groups.items())
