"""Tidemark beside other people's real programs. These tests run only when asked for by path."""

import os
import socket
from pathlib import Path

import pytest

SETTING = "TIDEMARK_TEST_PROGRAMS"
MANUAL = "docs/internals/testing.md#the-real-programs"


@pytest.fixture(scope="session", autouse=True)
def programs():
    """Gives the path of a file or folder, by its name in the folder of real programs."""
    if not (folder := os.environ.get(SETTING)):
        pytest.fail(f"Set {SETTING} to the folder of real programs. See {MANUAL}.", pytrace=False)
    if not Path(folder).is_dir():
        pytest.fail(f"{SETTING} is {folder}, which is no folder. See {MANUAL}.", pytrace=False)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail(
            "The real programs listen on every interface. Run these tests in a network namespace "
            f"that has only loopback. See {MANUAL}.",
            pytrace=False,
        )

    def find(name):
        if not (path := Path(folder, name).resolve()).exists():
            pytest.fail(f"{folder} lacks {name}. See {MANUAL}.", pytrace=False)
        return path

    return find
