"""Copies each order to outside the database, since no actuator may be there to remember it."""

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from services.cli.flags.options import AS_NAME, flag
from services.cli.output.terminal import printable
from services.common.errors import SetupError, Unavailable

if TYPE_CHECKING:
    from services.runtime.follower import Follower

_MEANING = "As for `run`. The order is copied to Tidemark's memory there, to outlast a restore."
Kubeconfig = Annotated[str | None, flag("kubeconfig", _MEANING)]
Namespace = Annotated[str, flag("namespace", "As for `run`.", **AS_NAME)]
LeaseName = Annotated[str, flag("leader-elect-resource-name", "As for `run`.", **AS_NAME)]
NAMESPACE, LEASE_NAME = "kube-system", "cluster-autoscaler"


@dataclass(frozen=True)
class OrderCopies:
    database: str
    kubeconfig: str | None
    namespace: str
    lease_name: str

    async def write(self, follower: "Follower") -> None:
        """After the order is logged. It stands whatever happens here."""
        if follower.state.settings.shadow:
            return  # The memory in its cluster is the live Tidemark's.
        causes = [self._to_file(follower), await self._to_memory(follower)]
        if all(causes) and "actuator" not in await follower.log.leaders():
            warning = (
                f"Warning: no actuator leads {follower.log.cluster}, and the order was not copied "
                f"to its memory: {causes[-1].rstrip('.')}. If the database is restored while "
                "every service is stopped, give the order again."
            )
            print(printable(warning), file=sys.stderr)

    def _to_file(self, follower: "Follower") -> str:
        """Returns why not, or nothing."""
        from services.actuator.outage.order_file import add_orders, order_file
        from services.runtime.rewinds import orders_in

        if (path := order_file(self.database, follower.log.cluster)) is None:
            return "the database is no file"
        try:
            add_orders(path, orders_in(follower.state))
        except OSError as error:
            return f"{path} cannot be written: {error.strerror}"
        return ""

    async def _to_memory(self, follower: "Follower") -> str:
        """Returns why not, or nothing."""
        if not (self.kubeconfig or "KUBERNETES_SERVICE_HOST" in os.environ):
            return "--kubeconfig names no cluster"
        from services.actuator.outage.memory_store import copy_orders, memory_key
        from services.kube import http

        try:
            async with http.connect(self.kubeconfig) as kube:
                await copy_orders(follower, kube, memory_key(self.namespace, self.lease_name))
        except (SetupError, Unavailable) as error:
            return str(error)
        return ""
