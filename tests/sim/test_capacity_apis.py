"""Directed runs of a buffer and a quota whose CRDs come and go."""

import random

import pytest

from services.cluster import state
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.capacity import NO_LIMIT, Capacity
from tests.sim.test_scale_down import staged


def a_buffer_meets_a_quota(stage):
    capacity = Capacity(stage.sim, random.Random(0))
    capacity.limit(2)
    capacity.keep(9)
    stage.run(until=150)
    return capacity


def test_a_buffer_grows_within_a_quota_and_goes_with_its_crd():
    with staged(0) as stage:
        capacity = a_buffer_meets_a_quota(stage)
        assert stage.group.count == 2

        capacity.limit(NO_LIMIT)
        stage.sim.loop.run_until(240)
        assert stage.group.count > 2
        assert list(capacity.unmet()) == []

        capacity.set_installed(False)
        stage.sim.loop.run_until(480)
        assert stage.group.count == 1


def test_the_rule_for_limits_catches_a_tidemark_that_ignores_quotas(monkeypatch):
    monkeypatch.setattr(state, "left_of_quotas", lambda *_: {})

    with pytest.raises(Violation) as broken, staged(0) as stage:
        a_buffer_meets_a_quota(stage)

    assert broken.value.rule is Rule.LIMITS
