import pytest
from typer.main import get_command

from services.cli.main import app
from store.errors import Misconfigured
from store.nats_access import NatsAccess
from store.urls import parse_database_url


def access(urls="nats://host", **variables):
    return NatsAccess(urls, {f"TIDEMARK_NATS_{name}": value for name, value in variables.items()})


@pytest.mark.parametrize(
    ("urls", "variables", "credentials"),
    [
        ("nats://a:p%40ss%2C@one, two:4222", {}, {"user": "a", "password": "p@ss,"}),
        ("nats://secret@one,two", {}, {"token": "secret"}),
        ("one,two", {"TOKEN": "secret\n"}, {"token": "secret"}),
        ("x:y@one,two", {"USER": "a", "PASSWORD": "%41"}, {"user": "a", "password": "%41"}),
    ],
)
def test_credentials_are_kept_apart_from_the_addresses(urls, variables, credentials):
    servers = ["nats://one:4222", "nats://two:4222"]

    assert access(urls, **variables).options == {"servers": servers, "tls": None, **credentials}


@pytest.mark.parametrize(
    ("urls", "variables", "complaint"),
    [
        ("nats://a:hunter2/x@host", {}, "percent-encoded"),
        ("nats://host:99999", {}, "not valid"),
        ("http://host", {}, "not valid"),
        ("host", {"PASSWORD": "hunter2"}, "Set both"),
        ("host", {"KEY": "key.pem"}, "set TIDEMARK_NATS_CERT too"),
        ("host", {"CA": "hunter2"}, "TIDEMARK_NATS_CA cannot be used: No such file"),
        ("host", {"CA": __file__}, "TIDEMARK_NATS_CA cannot be used"),
        ("host", {"CERT": __file__}, "TIDEMARK_NATS_KEY cannot be used"),
    ],
)
def test_a_mistake_is_named_and_shows_no_secret(urls, variables, complaint):
    with pytest.raises(Misconfigured, match=complaint) as raised:
        access(urls, **variables)

    assert "hunter2" not in str(raised.value)


def test_a_tilde_that_names_nobody_is_part_of_the_files_name():
    assert parse_database_url("~nosuchuser/a.db").target == "~nosuchuser/a.db"


def test_the_page_does_not_listen_where_the_services_are_told_to(monkeypatch):
    monkeypatch.setenv("TIDEMARK_ADDRESS", ":8085")
    web = get_command(app).commands["web"]

    assert web.make_context("web", []).params["address"] == "127.0.0.1:8086"
