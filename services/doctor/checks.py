"""Runs every check. A check that fails stops only the checks that depend on it."""

import random
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime

from events.entries import UnreadableEvent
from events.groups import Group
from events.settings import Policies
from events.state import State
from services.common.clock import Clock
from services.common.errors import SetupError, Unavailable
from services.common.findings import DoctorFinding, Level, failure
from services.common.run_options import RunOptions
from services.doctor import discovery, permissions, storage
from services.doctor.autoscalers import check_autoscalers
from services.doctor.optional_apis import check_optional_apis
from services.doctor.prices import check_prices
from services.doctor.reporting import check_traces, check_webhook
from services.doctor.requests import check_requests, request_needs
from services.doctor.templates import check_templates
from services.doctor.writers import check_writers
from services.kube import http
from services.kube.access import check_permissions
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.policies.autoprovisioning import AUTOPROVISIONING
from services.providers.checks import checks_of
from services.providers.installed import installed_provider, provider_context_of
from services.providers.protocol import Provider
from services.runtime.config_file import read_config
from services.runtime.pace import Pace
from store.errors import DatabaseDown, Misconfigured

_ACCESS = "Check the address, the credentials and their permissions."


class Doctor:
    """Checks the database, bus, permissions and groups that `tidemark run` would use."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._findings: list[DoctorFinding] = []
        self._logged, self._policies = State(), Policies()

    async def run(self) -> list[DoctorFinding]:
        async with AsyncExitStack() as stack:
            kube, uid = None, None
            if self._options.needs_world:
                with self._checking("cluster"):
                    kube = await stack.enter_async_context(http.connect(self._options.kubeconfig))
                    system = await kube.get(NAMESPACES.path("kube-system"), Object)
                    uid = system.metadata.uid
            await self._stores(uid)
            if self._options.reports_outward:
                self._reporting()
            if kube:
                with self._checking("permissions"):
                    await self._permissions(kube)
                with self._checking("requests"):
                    self._findings += await check_requests(self._options, kube)
            if kube and uid:
                with self._checking("discovery"):
                    await self._groups(kube, await self._provider(stack, kube))
        return list(dict.fromkeys(self._findings))

    @contextmanager
    def _checking(self, check: str, fix: str = _ACCESS) -> Iterator[None]:
        try:
            yield
        except (SetupError, Misconfigured, UnreadableEvent, Unavailable, DatabaseDown) as error:
            self._findings.append(failure(check, error, fix))

    async def _stores(self, uid: str | None) -> None:
        with self._checking("database"):
            finding, self._logged = await storage.check_database(self._options, uid)
            self._findings.append(finding)
        with self._checking("bus"):
            self._findings.append(await storage.check_bus(self._options))
        if self._options.config:
            with self._checking("config", "Mend the file, or check --config."):
                self._policies = read_config(self._options.config)

    def _reporting(self) -> None:
        if webhook := self._options.webhook:
            with self._checking("webhook", "Correct it."):
                self._findings += check_webhook(webhook, self._logged, _now())
        self._findings += check_traces()

    async def _permissions(self, kube: Kube) -> None:
        options = self._options
        to_zero = await permissions.scale_to_zero_needs(options, kube)
        in_cluster = [*permissions.cluster_needs(options), *to_zero, *request_needs(options)]
        self._findings += await check_permissions(kube, in_cluster, "the cluster")
        self._findings += await check_optional_apis(options, kube)

    async def _provider(self, stack: AsyncExitStack, kube: Kube) -> Provider:
        options = self._options
        context = provider_context_of(options, kube, _now, random.Random(), Pace.watch_span_s)
        return await stack.enter_async_context(installed_provider(options.cloud_provider)(context))

    async def _groups(self, kube: Kube, provider: Provider) -> None:
        options, findings = self._options, self._findings
        checks = checks_of(provider, options.cloud_provider)
        with self._checking("permissions"):
            findings += await checks.check_access(writes=options.acts)
        state, rejected = await discovery.discover(kube, provider)
        state.settings, state.policies = options.settings, self._policies
        needs = permissions.drain_needs(options, state)
        findings += await check_permissions(kube, needs, "the pods' namespaces")
        findings += discovery.check_discovery(options, state, rejected)
        findings += discovery.check_tags(state)
        findings += discovery.check_patterns(state)
        findings += check_prices(state)
        findings += check_templates(state, checks)
        with self._checking("rivals"):
            findings += await check_autoscalers(options, kube, state.groups, _now())
        for group in state.groups.values():
            findings += check_writers(group, self._logged, Clock(_now()))
            with self._checking("rivals"):
                if reading := await provider.read(group.name):
                    findings += await checks.check_group(
                        reading, writes=options.acts, creates=is_base(state, group)
                    )
        if not any(each.check == "rivals" for each in findings):
            findings.append(DoctorFinding("rivals", Level.OK, "No other writer shows."))


def is_base(state: State, group: Group) -> bool:
    """Whether Tidemark would create groups from this one."""
    return (
        bool(group.catalogue) and AUTOPROVISIONING.or_default(group, state.policies).autoprovision
    )


def _now() -> datetime:
    return datetime.now(UTC)
