"""The settings that decisions depend on. They enter through the log, so that replay sees them.

Each field is also a flag of `tidemark run`. Those that mean what Cluster Autoscaler's mean have
its names and defaults.
"""

from datetime import timedelta
from typing import Annotated

import msgspec
from msgspec import Meta

from events.base import Fact


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    max_node_provision_time: Annotated[
        timedelta, Meta(description="How long a machine may take to join before it is given up.")
    ] = timedelta(minutes=15)
    scale_down_unneeded_time: Annotated[
        timedelta, Meta(description="How long a node must be unneeded before it is removed.")
    ] = timedelta(minutes=10)
    scale_down_delay_after_add: Annotated[
        timedelta, Meta(description="How long scale-down waits after a scale-up.")
    ] = timedelta(minutes=10)
    node_delete_delay_after_taint: Annotated[
        timedelta, Meta(description="How long bindings in flight get to land on a tainted node.")
    ] = timedelta(seconds=5)
    cordon_node_before_terminating: Annotated[
        bool, Meta(description="Cordon a node as well as tainting it.")
    ] = True
    max_graceful_termination_sec: Annotated[
        int, Meta(ge=0, description="The longest grace period that an evicted pod gets.")
    ] = 600
    max_pod_eviction_time: Annotated[
        timedelta, Meta(description="How long a refused eviction is tried again.")
    ] = timedelta(minutes=2)
    daemonset_eviction_for_empty_nodes: Annotated[
        bool, Meta(description="Evict DaemonSet pods from a node that has no others.")
    ] = False
    daemonset_eviction_for_occupied_nodes: Annotated[
        bool, Meta(description="Evict DaemonSet pods from a node that had others.")
    ] = True
    foreign_claim_grace: Annotated[
        timedelta,
        Meta(description="How long machines that someone else added are safe from scale-down."),
    ] = timedelta(minutes=10)


class SettingsChanged(Fact, frozen=True, tag="settings_changed"):
    settings: Settings
