"""A malformed group setting spoils only its own feature."""

from datetime import timedelta

from events.groups import Group
from events.settings import Policies
from events.state import State
from services.policies import policy_errors
from services.policies.drains import DrainPolicy, drain_policy
from services.policies.purchasing import SPOT, SpotPolicy


def test_a_malformed_deadline_leaves_the_other_drain_settings_as_they_were_written():
    group = Group("a", 0, 1, 0, tags={"roll-drain-deadline": "2 hours", "job-wait": "0"})
    state = State(groups={"a": group}, policies=Policies({"start-first": "true"}))

    assert drain_policy(state, "a") == DrainPolicy(start_first=True, job_wait=timedelta(0))
    [(_, error)] = policy_errors(state)
    assert error.startswith("tidemark.dev/roll-drain-deadline")


def test_a_malformed_penalty_does_not_make_a_spot_group_count_as_on_demand():
    group = Group("a", 0, 1, 0, tags={"spot": "true", "interruption-penalty": "high"})

    assert SPOT.or_default(group, Policies()) == SpotPolicy(spot=True)
