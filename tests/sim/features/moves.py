from tests.sim.features.feature import Feature


class Moves(Feature):
    pass
