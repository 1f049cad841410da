"""The usual sandbox: Cluster Autoscaler runs on it as it is."""

from tests.e2e.conftest import (  # noqa: F401
    kubeconfig,
    launcher,
    layout,
    management,
    real_crds,
    sandbox,
)
