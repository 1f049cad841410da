"""How slow and how broken a group's machines and controllers are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    """The delays and faults of one group, or the default for all."""

    reconcile_lag_s: float = 0.05
    """From a change to the reconcile that it causes, give or take half."""
    reconcile_interval_s: float = 0
    """The least time between two reconciles of an object. The real controllers' is a second."""
    status_write_s: float | None = None
    """How often every status is written, though nothing that matters has changed."""
    kubelet_suffix: str = ""
    """Added to the version that kubelets report. Their Machines are then never up to date."""
    machine_cache_lag_s: float = 0
    """How much later the controllers see a change to a Machine than one to a MachineSet."""
    boot_s: float = 3
    boot_spread_s: float = 0
    """Each machine boots for a part of this longer, which its name decides."""
    terminate_s: float = 0.2
    """From the end of the drain to the deletion of the Node."""
    drain_retry_s: float = 5
    never_boots: bool = False
    """Machines with no Node stay pending, and say nothing."""
    failure_message: str | None = None
    """Machines with no Node fail for good, with this message."""
    launch_reason: str | None = None
    """Machines get no instance, and their condition InfrastructureReady has this reason."""
    preflight_blocked: bool = False
    """Replicas rise, and no Machine is made."""
    remediate_after_s: float | None = None
    """A Machine that has had no Ready node for this long is deleted, with no decrement."""
