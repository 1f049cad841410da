from tests.sim.features.feature import Feature


class Orders(Feature):
    pass
