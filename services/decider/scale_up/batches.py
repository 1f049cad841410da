"""Puts pods and offers to the packer as numbers, and its answer back into words."""

from typing import NamedTuple

import numpy as np

from events.settings import Settings
from services.cluster.limits import Leeway
from services.cluster.prices import worth_of
from services.decider.packing.mix import cheapest_mix
from services.decider.packing.problem import Market, Reals
from services.decider.scale_up.options import Offer
from services.scheduling.node_info import amount_of
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Wants
from services.scheduling.template_nodes import Blueprint

POD_SLOT = {"cpu": 10}
"""What a pod is worth just for being one, since even an empty one takes a slot."""
LEAST_WORTH = 1e-12
"""The packer divides by worths, whatever rates were stated."""


class Lot(NamedTuple):
    sellers: list[Offer]
    pods: Wants
    """On each node."""
    times: int


def lots_for(
    wants: Wants, offers: list[Offer], leeway: Leeway, settings: Settings, thorough: bool = True
) -> list[Lot]:
    classes = alike(wants, offers)
    firsts = [same[0] for same in classes]
    kinds = [kind for kind in wants if not all(offer.objection(kind) for offer in firsts)]
    resources = sorted({resource for kind in kinds for resource in kind.requests})
    slot = max(worth_of(POD_SLOT, settings), LEAST_WORTH)
    market = Market(
        needs=_table([[kind.requests.get(name, 0) for kind in kinds] for name in resources]),
        worths=np.array([worth_of(kind.requests, settings) + slot for kind in kinds]),
        room=_table([[amount_of(o.blueprint.room, name) for o in firsts] for name in resources]),
        prices=np.array([offer.price for offer in firsts]),
        admits=np.array([[not offer.objection(kind) for kind in kinds] for offer in firsts]),
        leagues=np.array(_leagues(firsts, kinds, resources), np.int64),
        stock=np.array([sum(offer.stock for offer in same) for same in classes], np.float64),
        footprints=_table(
            [[o.fleet.footprint.get(name, 0) for o in firsts] for name in leeway.left]
        ),
        leeway=np.array([max(0, left) for left in leeway.left.values()], np.float64),
    )
    counts = np.array([wants[kind] for kind in kinds], np.float64)
    return [
        Lot(classes[seller], {kinds[n]: int(pods[n]) for n in np.flatnonzero(pods)}, times)
        for seller, pods, times in cheapest_mix(market, counts, thorough)
    ]


def alike(wants: Wants, offers: list[Offer], by_stock: bool = False) -> list[list[Offer]]:
    """The offers, in classes within which these pods would see no difference."""
    resources = {resource for kind in wants for resource in kind.requests}
    classes: dict[object, list[Offer]] = {}
    for offer in offers:
        room = tuple(amount_of(offer.blueprint.room, resource) for resource in resources)
        suits = tuple(not offer.objection(kind) for kind in wants)
        size = frozenset(offer.fleet.footprint.items()), offer.stock if by_stock else 0
        classes.setdefault((offer.price, room, suits, size), []).append(offer)
    return list(classes.values())


def _leagues(offers: list[Offer], kinds: list[Kind], resources: list[str]) -> list[int]:
    placements = dict.fromkeys(kind.placement for kind in kinds)
    numbers: dict[object, int] = {}

    def league_of(blueprint: Blueprint) -> int:
        barred = tuple(blueprint.mismatch(each) is not None for each in placements)
        lacking = tuple(not amount_of(blueprint.room, name) for name in resources)
        return numbers.setdefault((barred, lacking), len(numbers))

    return [league_of(offer.blueprint) for offer in offers]


def _table(rows: list[list[int]]) -> Reals:
    return np.array(rows, np.float64)
