from tests.sim.features.feature import Feature


class Spare(Feature):
    pass
