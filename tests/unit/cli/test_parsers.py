from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from services.cli.output.terminal import json_text, printable
from services.common.times import format_duration, parse_duration
from services.kube.quantities import parse_resources
from store.errors import Misconfigured
from store.queries import ask
from store.urls import parse_database_url, redact

seeded = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.mark.parametrize(
    ("text", "total"), [("0", 0), ("20s", 20), ("1h30m", 5400), ("1.5m", 90), ("250ms", 0.25)]
)
def test_durations_are_read_as_go_reads_them(text, total):
    assert parse_duration(text) == timedelta(seconds=total)


@pytest.mark.parametrize("text", ["", "5", "-1s", "1 m", "1w", "9" * 20 + "h"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|100 years"):
        parse_duration(text)


@seeded
@given(st.integers(0, 10**10))
def test_a_duration_reads_back_as_it_was_printed(milliseconds):
    duration = timedelta(milliseconds=milliseconds)

    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [
        ("cpu", "4", 4000),
        ("cpu", 0.1, 100),
        ("cpu", "100u", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "16G", 16 * 10**9),
        ("memory", "129e6", 129 * 10**6),
        ("memory", "1E", 10**18),
        ("memory", "1500m", 2),
    ],
)
def test_quantities_are_integers_rounded_up(name, text, amount):
    assert parse_resources({name: text}) == {name: amount}


@seeded
@given(st.text("0123456789.eE+-mKiG ", max_size=12))
def test_any_text_is_a_quantity_that_fits_or_a_value_error(text):
    with suppress(ValueError):
        assert abs(parse_resources({"cpu": text})["cpu"]) < 2**63


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("sqlite:///a.db", "a.db"),
        ("sqlite+aiosqlite:////var/a.db", "/var/a.db"),
        ("data/a.db", "data/a.db"),
        ("postgres://u:p@h/d?sslmode=require", "postgresql://u:p@h/d?sslmode=require"),
        ("PostgreSQL+asyncpg://h/d", "postgresql://h/d"),
    ],
)
def test_database_urls_are_taken_as_people_write_them(text, target):
    assert parse_database_url(text).target == target


@pytest.mark.parametrize(
    "text", ["mysql://u:hunter2@h/d", "postgres:/u:hunter2@h", "sqlite://", ""]
)
def test_a_mistyped_url_is_refused_and_not_repeated(text):
    with pytest.raises(Misconfigured) as refusal:
        parse_database_url(text)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["x://u:hunter2@h/d", "x://u:hun@te/r?2@h/d", "x://h/d?password=hun@ter2", "x://token@h/d"],
)
def test_a_printed_url_has_no_secret(url):
    assert redact(url) == "x://h/d"


def test_a_name_cannot_drive_the_terminal():
    assert printable("a\x1b[2J\n\N{SNOWMAN}") == "a\\x1b[2J\\n\N{SNOWMAN}"


def test_nor_can_it_as_json():
    assert json_text("a\x9b\x1b") == '"a\\u009b\\u001b"'


@pytest.mark.parametrize(
    "query", ["/* /* */ select */ COPY (SELECT 1) TO STDOUT", "-- x\rCOPY (\nSELECT 1) TO STDOUT"]
)
def test_no_comment_passes_a_command_off_as_a_query(query):
    with pytest.raises(Misconfigured, match="Only a query"):
        ask(parse_database_url("unused.db"), query, {}, timedelta(seconds=1))
