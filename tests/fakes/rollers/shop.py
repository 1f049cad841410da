"""The demo's workload, for tests in which another program rolls its group."""

from services.sandbox.aws import Cause
from services.sandbox.aws.account import Shop
from tests.fakes.rollers.asg_roller import AsgRoller


class RolledShop(Shop):
    def undrained(self):
        """aws-asg-roller names a node straight after its evictions, which may not show yet."""
        ended = super().undrained()
        return [
            e.instance.id for e in ended if (e.cause, e.caller) != (Cause.NAMED, AsgRoller.name)
        ]
