"""Lists the groups once, through the provider that `tidemark run` would use, and checks them."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial

from events.devices import NamedDeviceSet, ResourceSlice
from events.groups import Group
from events.orders import PAUSED
from events.state import State
from events.wording import counted
from services.cluster.ownership import node_of
from services.common.findings import DoctorFinding, Level
from services.common.run_options import RunOptions
from services.kube.client import Denied, Kube, NotFound
from services.kube.devices import RESOURCE_SLICES, WireSlice, slice_fact
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import NODES
from services.policies import KEYS, TAG_ONLY_KEYS, policy_errors
from services.policies.schema import applies_to
from services.providers.inventory import list_once
from services.providers.options import OWN_PREFIX
from services.providers.protocol import Provider

PATIENCE_S = 30
_error = partial(DoctorFinding, "discovery", Level.ERROR)


async def discover(kube: Kube, provider: Provider) -> tuple[State, dict[str, str]]:
    """The groups with their machines and nodes, and the groups that are set aside, with why."""
    listing, nodes = await list_once(provider, PATIENCE_S, with_prices=True), {}
    for wire in await kube.list(NODES.path(), WireNode):
        with suppress(ValueError):
            nodes[wire.metadata.name] = node_fact(wire)
    machines = {each.name: each for listed in listing.machines.values() for each in listed}
    slices = await _slices(kube)
    state = State(
        groups=listing.groups,
        machines=machines,
        nodes=nodes,
        resource_slices={each.name: each for each, _ in slices},
        device_sets={each.name: each for _, each in slices},
    )
    return state, listing.malformed


async def _slices(kube: Kube) -> list[tuple[ResourceSlice, NamedDeviceSet]]:
    """Empty if the API is absent, or is forbidden, which the check of permissions reports."""
    found = []
    with suppress(NotFound, Denied):
        for wire in await kube.list(RESOURCE_SLICES.path(), WireSlice):
            with suppress(ValueError):
                found.append(slice_fact(wire))
    return found


def check_discovery(
    options: RunOptions, state: State, rejected: dict[str, str]
) -> Iterator[DoctorFinding]:
    for name, why in rejected.items():
        yield _error(
            f"{name} is set aside: {why.rstrip('.')}.", "Mend it; it is not sized till then."
        )
    if not (state.groups or rejected or options.nodes):
        fix = "Check --node-group-auto-discovery, and that each group has a minimum and a maximum."
        yield _error("No group was found.", fix)
    for name, group in state.groups.items():
        yield _describe(state, name, group)


def check_tags(state: State) -> Iterator[DoctorFinding]:
    for name, error in policy_errors(state):
        fix = "Correct or remove the tag; until then, its feature is off for this group."
        yield DoctorFinding("tags", Level.ERROR, f"{name}: {error.rstrip('.')}.", fix)
    for group in state.groups.values():
        for key in sorted(group.tags.keys() - KEYS.keys()):
            close = get_close_matches(key, [*KEYS, *TAG_ONLY_KEYS, PAUSED], n=1, cutoff=0.85)
            if close and close != [key]:
                message = f"{group.name} has the tag {OWN_PREFIX}{key}, which means nothing."
                yield DoctorFinding(
                    "tags", Level.WARNING, message, f"Write {OWN_PREFIX}{close[0]}."
                )


def check_patterns(state: State) -> Iterator[DoctorFinding]:
    """A misspelt name in the settings file would leave its group without a window, say."""
    groups = (each for base in state.groups.values() for each in (base, *base.catalogue))
    names = [group.name for group in groups]
    for pattern in state.policies.groups:
        if not any(applies_to(pattern, name) for name in names):
            message = f"In the settings file, groups.{pattern} matches no group."
            yield DoctorFinding("config", Level.WARNING, message, "Check its spelling.")


def _describe(state: State, name: str, group: Group) -> DoctorFinding:
    machines = state.machines_in[name].values()
    nodes = sum(node_of(state, each) is not None for each in machines)
    if machines and not nodes:
        return DoctorFinding(
            "discovery",
            Level.WARNING,
            f"{name} has {counted(len(machines), 'machine')}, and no node in this cluster. "
            "Unless one joins, the group is set aside.",
            "Check --kubeconfig, or narrow --node-group-auto-discovery to this cluster.",
        )
    sizes = f"{counted(group.count, 'machine')}, from {group.min_size} to {group.max_size}"
    return DoctorFinding("discovery", Level.OK, f"{name}: {sizes}.")
