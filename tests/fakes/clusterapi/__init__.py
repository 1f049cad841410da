"""The sandbox's Cluster API, with the variants that no demo shows."""

from services.sandbox.clusterapi import ClusterApi
from services.sandbox.clusterapi.deployments import Deployments
from services.sandbox.clusterapi.machines import Machines
from services.sandbox.clusterapi.sets import Sets
from tests.fakes.clusterapi.openshift import OpenShiftSets
from tests.fakes.clusterapi.pools import Pools
from tests.fakes.clusterapi.rancher import Rancher


class ClusterApiWithVariants(ClusterApi):
    """Also runs MachinePools, Rancher and, under its API group, OpenShift's MachineSets."""

    def _reconcilers(self):
        manager = self.manager
        sets = OpenShiftSets if self.api.is_openshift else Sets
        return {
            manager.deployments: Deployments(manager).reconcile,
            manager.sets: sets(manager).reconcile,
            manager.pools: Pools(manager).reconcile,
            manager.machines: Machines(manager).reconcile,
        }

    def _all_queues(self):
        return [*super()._all_queues(), self.rancher.queue]

    def _subscribe(self):
        self.rancher = Rancher(self.manager)
        super()._subscribe()
        self.manager.pools.on_change.append(self._pool_changed)

    def _pool_changed(self, pool):
        key = pool.metadata.key
        self._wake(self.manager.pools, key)
        if key not in self.manager.pools.items:
            self._wake_all(key)

    def _node_changed(self, node):
        super()._node_changed(node)
        if node.metadata.name not in self._machine_of_node:
            for pool in self.manager.pools.items:
                self._wake(self.manager.pools, pool)
