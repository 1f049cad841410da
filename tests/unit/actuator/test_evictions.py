import pytest

from events.settings import Settings
from services.actuator.removal.pods import is_daemon_to_evict
from tests.unit.builders import shape


@pytest.mark.parametrize(
    ("asks", "node_was_empty", "evicted"),
    [(None, True, False), (None, False, True), (True, True, True), (False, False, False)],
)
def test_a_daemons_annotation_outranks_the_eviction_flags(asks, node_was_empty, evicted):
    daemon = shape(controller="DaemonSet", evict_daemon=asks)

    assert is_daemon_to_evict(daemon, Settings(), node_was_empty) == evicted
