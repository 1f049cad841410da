from tests.sim.features.feature import Feature


class Workloads(Feature):
    pass
