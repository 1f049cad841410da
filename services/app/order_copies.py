"""Copies operators' orders out of the database, in case it is restored while no actuator runs."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from services.actuator.outage.memory import add_orders, order_file
from services.common.errors import SetupError, Unavailable
from services.runtime.follower import Follower
from services.runtime.rewinds import orders_in


@dataclass(frozen=True)
class OrderCopies:
    """Where the copies go: a file beside a SQLite database, and a ConfigMap in the cluster."""

    database: str
    kubeconfig: str | None
    namespace: str
    lease_name: str
    warn: Callable[[str], None]

    async def write(self, follower: Follower) -> None:
        """Call this once the order is logged. The order stands even if no copy can be made."""
        if follower.state.settings.shadow:
            return  # The cluster's ConfigMap belongs to the live Tidemark.
        causes = [self._to_file(follower), await self._to_memory(follower)]
        if all(causes) and "actuator" not in await follower.log.leaders():
            self.warn(
                f"Warning: no actuator leads {follower.log.cluster}, and the order was not copied "
                f"to its memory: {causes[-1].rstrip('.')}. If the database is restored while "
                "every service is stopped, give the order again."
            )

    def _to_file(self, follower: Follower) -> str:
        """Returns why the copy failed, or an empty string."""
        if (path := order_file(self.database, follower.log.cluster)) is None:
            return "the database is no file"
        try:
            add_orders(path, orders_in(follower.state))
        except OSError as error:
            return f"{path} cannot be written: {error.strerror}"
        return ""

    async def _to_memory(self, follower: Follower) -> str:
        """Returns why the copy failed, or an empty string."""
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
