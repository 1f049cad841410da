"""Node groups on OpenShift's Machine API, which has only MachineSets and Machines."""

from contextlib import asynccontextmanager

from services.providers.clusterapi.api import discover
from services.providers.clusterapi.provider import ClusterApi
from services.providers.clusterapi.selection import Selection
from services.sandbox.clusterapi.api import OPENSHIFT_GROUP
from tests.fakes.clusterapi.openshift import openshift_machine_set
from tests.sim.clusterapi.world import ClusterApiWorld


class OpenShiftWorld(ClusterApiWorld):
    writes = ("PATCH machinesets", "PATCH machines", "DELETE machines")
    api_group, versions, kinds = OPENSHIFT_GROUP, ("v1beta1",), ("MachineSet", "Machine")
    sorts = (("MachineSet", "openshift"),)

    def __init__(self, sim):
        super().__init__(sim)
        self.set_options = {"delete_policy": self._rng.choice(["Random", "Newest", "Oldest"])}
        for fault in (self.roll_out, self.pause, self.pause_cluster):
            del self.faults[fault]

    def add_group(self, name, count, **options):
        options |= {"kind": "MachineSet", "variant": "openshift"}
        return super().add_group(name, count, **options)

    def provider(self, _process):
        return _connect

    def _manifest(self, _group, **options):
        return openshift_machine_set(**self.set_options, **options)


@asynccontextmanager
async def _connect(context):
    """As with CAPI_GROUP, which would be set for every simulation in this process."""
    api = await discover(context.workload, OPENSHIFT_GROUP)
    yield ClusterApi(api, Selection(context.nodes, context.discovery), context)
