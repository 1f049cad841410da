"""The sandbox with the Job controller and the garbage collector, and Kueue's manager beside it."""

import pytest

from services.sandbox.control_plane import CONTROLLERS, control_plane
from tests.e2e.conftest import launcher, layout, management, real_crds, sandbox  # noqa: F401
from tests.upstream.kueue.manager import real_kueue


@pytest.fixture
def kubeconfig(programs):
    controllers = f"{CONTROLLERS},job,garbagecollector"
    with control_plane(controllers=controllers) as path, real_kueue(programs, path):
        yield path
