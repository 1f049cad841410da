"""The priority expander's ConfigMap."""

import re

import msgspec
import yaml

from events.cluster import Priorities
from services.kube.objects import WireConfigMap

PRIORITIES = "cluster-autoscaler-priority-expander"
MOST_PATTERNS = 10_000


def priorities_fact(wire: WireConfigMap) -> Priorities:
    try:
        tiers = _tiers(wire.data.get("priorities", ""))
    except (
        yaml.YAMLError,
        msgspec.ValidationError,
        ValueError,
        re.error,
        RecursionError,
        OverflowError,
    ) as error:
        raise ValueError(
            f"its key 'priorities' cannot be read ({' '.join(str(error).split())[:200]}), so no "
            "group is preferred. It should map whole numbers to lists of regular expressions."
        ) from None
    return Priorities(wire.metadata.key, tuple(tiers[rank] for rank in sorted(tiers, reverse=True)))


def _tiers(text: str) -> dict[int, tuple[str, ...]]:
    loaded = yaml.safe_load(text)
    lists = loaded.values() if isinstance(loaded, dict) else ()
    # Aliases let a short text name one long list very many times.
    if sum(len(each) for each in lists if isinstance(each, list)) > MOST_PATTERNS:
        raise ValueError(f"it has more than {MOST_PATTERNS} patterns")
    tiers = msgspec.convert(loaded, dict[int, tuple[str, ...]], strict=False)
    for patterns in tiers.values():
        for pattern in patterns:
            re.compile(pattern)
    return tiers
