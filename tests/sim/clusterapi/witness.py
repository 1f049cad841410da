"""Tells the referee what Tidemark's writes to Cluster API did."""

from functools import partial

from services.providers.clusterapi.marks import MARK
from services.sandbox.clusterapi import Cause
from services.sandbox.clusterapi.api import AZURE_POOL_KIND
from tests.sim.kube.storage import is_deleting


class Witness:
    def __init__(self, storage, referee, group):
        self._storage = storage
        self._referee = referee
        self._group = group
        self._count = group.count
        self._may_decrement = 0
        """How many machines Tidemark's last write deleted, until it lowers the count."""
        self._write = None
        self._named = set()
        """The machines that Tidemark has deleted, or has taken past the point of no return."""
        self._blamed = None
        """Tidemark's last decrement, unless someone has since given cause for a surplus."""
        for plural in ("machinedeployments", "machinesets", "machinepools", "machines", "clusters"):
            storage.listeners[plural].append(partial(self._changed, plural))
        self._update_veto()

    def saw(self, deletion):
        """The controllers have deleted a machine of their own accord."""
        ours = deletion.group == self._group.key and deletion.cause is Cause.SURPLUS
        if ours and self._blamed and deletion.node and deletion.node not in self._named:
            self._referee.machine_lost(self._blamed, deletion.node)

    def _changed(self, plural, change):
        group, call, item = self._group, self._storage.writer, change.old or change.new
        name = item["metadata"]["name"]
        if not group.exists:
            return
        if plural == "machines" and group.owns(name):
            if call and not is_deleting(item) and self._is_final(change.new):
                self._name(call, name)
            if self._vetoed:
                self._update_veto()
        elif plural == "clusters" or name == group.short_name or group.owns(name):
            self._update_veto()
            if group.count != self._count:
                self._count_changed(call, self._count, group.count)

    def _is_final(self, machine):
        if machine is None or is_deleting(machine):
            return True
        return self._group.variant == AZURE_POOL_KIND and self._group.is_annotated(machine)

    def _name(self, call, machine):
        if machine not in self._named:
            self._named.add(machine)
            found = self._storage["machines"].get(f"default/{machine}", {"metadata": {}})
            write = found["metadata"].get("annotations", {}).get(MARK)
            self._may_decrement = 1 + (self._may_decrement if write == self._write else 0)
            self._write = write
            self._referee.machine_deleted(call, self._group.name, machine)

    def _count_changed(self, call, before, after):
        group, self._count = self._group, after
        rolling = group.is_rolling()
        if call and after < before and group.variant == "openshift":
            for machine in group.members("machines"):
                if group.is_annotated(machine) and not is_deleting(machine):
                    self._name(call, machine["metadata"]["name"])
        if call:
            # A rollout's surge stands above the count, and is not the count's to keep.
            kept = before - self._may_decrement
            joined = sum(bool(node) and node not in self._named for node in group.nodes())
            joined = min(kept, joined) if rolling else joined
            self._may_decrement *= after >= before
            self._referee.count_written(call, group.name, before, after, group.bounds, joined)
        if after < before:
            self._blamed = None if rolling else call

    def _update_veto(self):
        self._vetoed = self._group.veto()
        self._referee.veto_is(self._group.name, self._vetoed)
        if self._vetoed and self._group.is_rolling():
            self._blamed = None
