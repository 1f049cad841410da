"""The fake's price lists. The prices are made up, and laid out as AWS lays out its own."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import product

from services.sandbox.aws.model import REGION, TYPES, ZONES
from services.sandbox.wire import Json

WINDOWS_PER_CORE = 0.046
SPOT_SHARES = dict(zip(ZONES, (0.30, 0.35, 0.40), strict=True))

_USUAL = {
    "regionCode": REGION,
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "operation": "RunInstances",
}
_WINDOWS = {"operatingSystem": "Windows", "operation": "RunInstances:0002"}
_OTHER_PRODUCTS = (
    {"regionCode": "us-east-1"},
    {"operatingSystem": "RHEL", "operation": "RunInstances:0010"},
    {"tenancy": "Dedicated"},
    {"preInstalledSw": "SQL Web", "operation": "RunInstances:0200"},
    {"capacitystatus": "UnusedCapacityReservation"},
    {"marketoption": "CapacityBlock"},
    _WINDOWS | {"operation": "RunInstances:0800"},
)
"""Listed last and dearer, so that a query which lets one through gets a wrong price."""


def _list_prices() -> dict[str, float]:
    return {
        name: round(kind.cores * 0.0335 + kind.memory_mib / 1024 * 0.005 + kind.gpus * 0.4, 4)
        for name, kind in TYPES.items()
    }


@dataclass
class PriceLists:
    """The prices of Linux instances. Windows adds a licence for each core."""

    on_demand: dict[str, float] = field(default_factory=_list_prices)
    spot: dict[tuple[str, str], float] = field(default_factory=dict)
    """By type and zone. Any other is a share of the on-demand price, and zero is not on sale."""

    def products(self, terms: dict[str, str]) -> Iterator[str]:
        for name, price in self.on_demand.items():
            if terms.get("instanceType", name) != name:
                continue
            variants = [({}, price), (_WINDOWS, price + _licence(name))]
            for variant, amount in [*variants, *((each, 9 * price) for each in _OTHER_PRODUCTS)]:
                attributes = _USUAL | variant | {"instanceType": name}
                if terms.items() <= attributes.items():
                    yield json.dumps(_product(attributes, amount))

    def spot_history(self, types: list[str], since: datetime) -> Iterator[Json]:
        """Newest first, with an older price after each, as a slow clock would be shown."""
        for age, name, zone in product((1, 2), types, ZONES):
            price = self.spot.get((name, zone), self.on_demand[name] * SPOT_SHARES[zone])
            for system, licence in (
                (("Linux/UNIX", 0), ("Windows", _licence(name))) if price else ()
            ):
                yield {
                    "AvailabilityZone": zone,
                    "InstanceType": name,
                    "ProductDescription": system,
                    "SpotPrice": f"{age * price + licence:.6f}",
                    "Timestamp": since - timedelta(hours=age),
                }


def _licence(name: str) -> float:
    return WINDOWS_PER_CORE * TYPES[name].cores if name in TYPES else 0


def _product(attributes: dict[str, str], price: float) -> Json:
    def terms(amount: float) -> Json:
        rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{amount:.10f}"}}
        return {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}, "termAttributes": {}}}

    return {
        "product": {"productFamily": "Compute Instance", "attributes": attributes, "sku": "SKU"},
        "serviceCode": "AmazonEC2",
        "terms": {"OnDemand": terms(price), "Reserved": terms(price / 2)},
    }
