"""One look at the groups, through the provider that `tidemark run` would use."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches

from events.groups import Group, Machine
from events.orders import PAUSED
from events.state import State
from services.cli.doctor_checks.findings import Finding, Level
from services.cli.launch import Launch
from services.errors import Unavailable
from services.kube.client import Kube
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import NODES
from services.policies import KEYS, policy_errors
from services.providers.options import OWN_PREFIX, parse_nodes_flag
from services.providers.protocol import Provider
from services.runtime.tasks import race

PATIENCE_S = 30


class Stocktaking:
    """An `Inventory` that is filled once."""

    def __init__(self) -> None:
        self.groups: dict[str, tuple[Group, Sequence[Machine]]] = {}
        self.rejected: dict[str, str] = {}
        self.done = asyncio.Event()

    def put(self, group: Group, machines: Sequence[Machine]) -> None:
        self.groups[group.name] = group, machines

    def drop(self, group: str) -> None:
        self.groups.pop(group, None)

    def reject(self, group: str, why: str) -> None:
        self.rejected[group] = why

    def keep_only(self, groups: Collection[str]) -> None:
        self.done.set()


async def discover(kube: Kube, provider: Provider) -> tuple[State, dict[str, str]]:
    """The groups with their machines and nodes, and the groups that are set aside, with why."""
    stock, nodes = Stocktaking(), {}
    try:
        await asyncio.wait_for(race(provider.watch(stock), stock.done.wait()), PATIENCE_S)
    except TimeoutError:
        raise Unavailable(f"the provider did not list its groups in {PATIENCE_S} s") from None
    for wire in await kube.list(NODES.path(), WireNode):
        with suppress(ValueError):
            nodes[wire.metadata.name] = node_fact(wire)
    groups = {name: group for name, (group, _) in stock.groups.items()}
    machines = {each.name: each for _, listed in stock.groups.values() for each in listed}
    return State(groups=groups, machines=machines, nodes=nodes), stock.rejected


def check_discovery(launch: Launch, state: State, rejected: dict[str, str]) -> Iterator[Finding]:
    known = {name.lower() for name in (*state.groups, *rejected)}
    for _, _, name in map(parse_nodes_flag, launch.nodes):
        if name.lower() not in known:
            yield _error(f"--nodes names {name}, which does not exist.", "Check its spelling.")
    for name, why in rejected.items():
        yield _error(
            f"{name} is set aside: {why.rstrip('.')}.", "Mend it; it is not sized till then."
        )
    if not known and not launch.nodes:
        fix = "Check --node-group-auto-discovery, and that each group has a minimum and a maximum."
        yield _error("No group was found.", fix)
    for name, group in state.groups.items():
        yield _describe(state, name, group)


def check_tags(state: State) -> Iterator[Finding]:
    for name, error in policy_errors(state):
        fix = "Correct or remove the tag; until then, its feature is off for this group."
        yield Finding("tags", Level.ERROR, f"{name}: {error.rstrip('.')}.", fix)
    for group in state.groups.values():
        for key in sorted(group.tags.keys() - KEYS.keys()):
            close = get_close_matches(key, [*KEYS, "price", PAUSED], n=1, cutoff=0.85)
            if close and close != [key]:
                message = f"{group.name} has the tag {OWN_PREFIX}{key}, which means nothing."
                yield Finding("tags", Level.WARNING, message, f"Write {OWN_PREFIX}{close[0]}.")


def _describe(state: State, name: str, group: Group) -> Finding:
    machines = state.machines_in[name].values()
    nodes = sum(state.node_of(each) is not None for each in machines)
    if machines and not nodes:
        return Finding(
            "discovery",
            Level.WARNING,
            f"None of the {len(machines)} machines of {name} has a node in this cluster. "
            "Tidemark would delete them as failed.",
            "Check --kubeconfig, or narrow --node-group-auto-discovery to this cluster.",
        )
    sizes = f"{group.count} machines, from {group.min_size} to {group.max_size}"
    return Finding("discovery", Level.OK, f"{name}: {sizes}.")


def _error(message: str, fix: str) -> Finding:
    return Finding("discovery", Level.ERROR, message, fix)
