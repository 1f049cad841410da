import time
from datetime import UTC, datetime

import pytest

from services.cli.flags.times import When, parse_when, resolve
from services.common.errors import SetupError
from tests.unit.builders import NOON, minutes
from tests.unit.history.logs import Diary


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h ago", "2030-01-01T10:00"),
        ("1 hour 30 minutes ago", "2030-01-01T10:30"),
        ("03:10", "2030-01-01T02:10"),
        ("23:10", "2029-12-31T22:10"),
        ("3:10Z", "2030-01-01T03:10"),
        ("yesterday 03:10", "2029-12-31T02:10"),
        ("2029-07-01T03:10", "2029-07-01T01:10"),
        ("2029-07-01T03:10-05:00", "2029-07-01T08:10"),
        ("2029-07-01 03:10:00 CEST", "2029-07-01T01:10"),
    ],
)
def test_a_time_is_read_as_it_was_meant(typed, meant, berlin):
    assert parse_when(typed, NOON).at == datetime.fromisoformat(meant).replace(tzinfo=UTC)


@pytest.mark.parametrize("typed", ["", "soon", "25:00", "2h", "-3", "03:10 XYZ", "9" * 30])
def test_anything_else_is_refused_with_examples(typed):
    with pytest.raises(ValueError, match="2h ago"):
        parse_when(typed, NOON)


async def test_a_time_means_the_last_event_by_then():
    cluster = Diary()
    start = cluster.state.position
    cluster.idle(minutes(12))
    log = cluster.log()

    assert await resolve(log, When(NOON + minutes(5))) == start + 5
    assert await resolve(log, When(NOON + minutes(5.9))) == start + 5
    assert await resolve(log, When(NOON + minutes(99))) == start + 12
    assert await resolve(log, parse_when("2")) == 2
    assert await resolve(log, When(NOON - minutes(1)), clamp=True) == 0
    with pytest.raises(SetupError, match="before this log begins"):
        await resolve(log, When(NOON - minutes(1)))
    with pytest.raises(SetupError, match="the log ends at"):
        await resolve(log, parse_when("999"))
