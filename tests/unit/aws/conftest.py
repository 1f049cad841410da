"""The provider on the fake's core, on a clock that skips every wait."""

import asyncio

import pytest

from tests.unit.aws.account import Account


@pytest.fixture
async def account(monkeypatch):
    loop, elapsed_s = asyncio.get_running_loop(), 0.0

    def skip(timeout_s):
        nonlocal elapsed_s
        assert timeout_s is not None, "everything waits, and no timer is set"
        elapsed_s += timeout_s + 1e-7
        return []

    with monkeypatch.context() as patch:
        patch.setattr(loop, "time", lambda: elapsed_s)
        patch.setattr(loop._selector, "select", skip)
        yield Account()
