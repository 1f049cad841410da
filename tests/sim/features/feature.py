"""What the simulation asks of a feature that users opt in to."""

from events.settings import Policies


class Feature:
    """Made after the world and the workloads, and before Tidemark starts: it opts in then."""

    worlds = ("clusterapi", "aws")
    writes = ()
    """The kinds of write that it adds, for traps to be set on."""

    def __init__(self, sim, rng):
        self.sim = sim
        self.rng = rng
        self.faults = {}
        """Each is called with the name of a group, and has this weight."""

    def amend_policies(self, amend):
        """`amend` is given what the settings file would hold without this feature."""
        fleet = self.sim.fleet
        others = fleet.policies or (lambda _: Policies())
        fleet.policies = lambda logged: amend(others(logged))

    def heal(self):
        """Undo whatever would keep even a flawless autoscaler from converging."""

    def keeps_empty(self, group, node):
        """Whether this node, which runs nothing at the end, is rightly still there."""
        return False

    def unmet(self):
        """A rule and a detail for each thing that should be so at the end, and is not."""
        return ()
