"""Tidemark beside other people's real programs. These tests run only when asked for by path."""

import pytest

from tests.upstream.programs import real_programs


@pytest.fixture(scope="session", autouse=True)
def programs():
    return real_programs()
