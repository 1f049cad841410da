"""PostgreSQL and NATS as a careful operator runs them: TLS, a client certificate, a password."""

import secrets
from contextlib import contextmanager

import asyncpg

from tests.e2e.deploy.certificates import write_files
from tests.e2e.deploy.manual import example
from tests.fakes import servers

OWNER, OWNER_PASSWORD = "owner", "p@ss/word: 100%?"
NATS_PASSWORD, TOOL_PASSWORD = "CHANGE-ME-1", "CHANGE-ME-2"

_SETTINGS = "ssl = on\nssl_cert_file = 'tls.crt'\nssl_key_file = 'tls.key'\nssl_ca_file = 'ca.crt'"
_ACCESS = """
host all tidemark 127.0.0.1/32 scram-sha-256
hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca
"""


@contextmanager
def strict_postgres(authority):
    """Only the administrator gets in without TLS."""
    files = {"postgresql.auto.conf": _SETTINGS, "pg_hba.conf": _ACCESS}
    with servers.postgres(files | authority.issue("postgresql")) as server:
        yield server


async def owned_database(server):
    """Its administrator's URL, and one with no password for a user who only owns it."""
    url, owner = await server.create_database(), f"{OWNER}_{secrets.token_hex(4)}"
    await run_sql(url, f"CREATE ROLE {owner} LOGIN PASSWORD '{OWNER_PASSWORD}'")
    await run_sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO {owner}")
    return url, f"postgresql://{owner}@{url.rpartition('@')[2]}"


async def run_sql(url, text):
    connection = await asyncpg.connect(url)
    try:
        return await connection.execute(text)
    finally:
        await connection.close()


@contextmanager
def strict_nats(authority, folder):
    """With the docs' users for the cluster prod, and the same again for the cluster test."""
    documented = example("reference/security", "NATS permissions", "hcl")
    users = documented[documented.index("[") + 1 : documented.rindex("]")]
    settings = documented.replace(users, users + users.replace("prod", "test"))
    write_files(folder, {"nats.conf": settings, **authority.issue("nats")})
    files = {
        "config": "nats.conf",
        "tlscacert": "ca.crt",
        "tlscert": "tls.crt",
        "tlskey": "tls.key",
    }
    flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
    with servers.nats("--tlsverify", *flags) as server:
        yield server
