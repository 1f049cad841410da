from datetime import datetime

import pytest

from events.groups import Group
from events.settings import Policies
from services.common.clock import Clock
from services.policies.replacement import ROLLS
from services.policies.windows import parse_windows


@pytest.mark.parametrize(
    ("window", "now", "is_open", "next_change"),
    [
        ("22:00-06:00", "2030-01-01T23:00Z", True, "2030-01-02T06:00Z"),
        ("22:00-06:00", "2030-01-01T06:00Z", False, "2030-01-01T22:00Z"),
        ("Mon-Fri 22:00-06:00", "2030-01-05T05:00Z", True, "2030-01-05T06:00Z"),
        ("Mon-Fri 22:00-06:00", "2030-01-05T23:00Z", False, "2030-01-07T22:00Z"),
        ("fri-MON 0:00-24:00", "2030-01-01T12:00Z", False, "2030-01-04T00:00Z"),
        ("Sat Sun 02:00-04:00 Asia/Tokyo", "2030-01-04T17:30Z", True, "2030-01-04T19:00Z"),
        # The night that Berlin's clocks go forward is an hour shorter.
        ("01:00-05:00 Europe/Berlin", "2030-03-31T00:30Z", True, "2030-03-31T03:00Z"),
    ],
)
def test_a_window_knows_when_it_next_opens_or_closes(window, now, is_open, next_change):
    [parsed], clock = parse_windows(window), Clock(datetime.fromisoformat(now))

    assert (parsed.is_open(clock), clock.wake_at) == (is_open, datetime.fromisoformat(next_change))


@pytest.mark.parametrize(
    ("written", "size", "surge_and_unavailable"),
    [
        ({}, 10, (1, 0)),
        ({"max-surge": "25%", "max-unavailable": "25 percent"}, 10, (3, 2)),
        ({"max-surge": "0"}, 10, (0, 1)),
    ],
)
def test_allowances_round_as_a_deployments_do(written, size, surge_and_unavailable):
    assert ROLLS.parse(written).surge_and_unavailable(size) == surge_and_unavailable


def test_a_tag_outranks_an_entry_which_outranks_the_defaults():
    every = dict.fromkeys(("max-surge", "max-unavailable"), "1") | {"roll": "true"}
    policies = Policies(
        every, {"work*": {"max-surge": "2", "max-unavailable": "2"}, "gpu": {"roll": "false"}}
    )
    group = Group("MachineDeployment/default/workers", 0, 9, 0, tags={"max-surge": "3"})

    policy = ROLLS.of(group, policies)

    assert (policy.roll, policy.surge_and_unavailable(9)) == (True, (3, 2))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("roll", "maybe"),
        ("max-surge", "101%"),
        ("max-surge", "-1"),
        ("max-node-age", "30s"),
        ("canary-time", "5"),
        ("maintenance-windows", "25:00-26:00"),
        ("maintenance-windows", "01:00-02:00 Mars/Olympus"),
        ("maintenance-windows", "01:00-02:00 Europe"),
    ],
)
def test_a_malformed_tag_is_named(key, text):
    with pytest.raises(ValueError, match=f"^tidemark.dev/{key}: "):
        ROLLS.of(Group("a", 0, 9, 0, tags={key: text}), Policies())
