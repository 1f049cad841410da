"""A small cloud, for a provider that someone else wrote from the manual of 0.1.0."""

from functools import partial

from tests.fakes.acme.provider import AcmeProvider
from tests.fakes.cloud import Cause, FakeCloud, FakeGroup, FakeMachine


class Acme(FakeCloud):
    """A request is `("list",)`, or a conditional `("set", group, before, after, machine)`."""

    writes = ("set",)
    _made = 0

    def new_group(self, short_name, **fields):
        return FakeGroup(short_name, **fields)

    def new_machine(self, group, zone):
        self._made += 1
        name = f"{group.name}-{self._made}"
        return FakeMachine(name, group, name, f"acme://{name}", zone)

    def write_in(self, request):
        return "set" if request[0] == "set" else ""

    def guards(self, write, group):
        return True

    def provider(self, transport, context):
        return AcmeProvider(partial(_call, transport))

    def served(self, folder):
        raise NotImplementedError("it has no network API")

    def answer(self, request):
        if self.write_in(request):
            return self._set(self.groups[request[1]], *request[2:])
        return {name: self._describe(group) for name, group in self.groups.items()}

    def _set(self, group, before, after, machine):
        unmade = [each for each in group.counted if each.error][: max(0, before - after)]
        going = [each for each in group.counted if each.name == machine] if machine else unmade
        if group.desired != before or len(group.counted) - len(going) > after:
            return False
        for each in going:
            self.end(each, Cause.NAMED)
        self.set_count(group, after)
        return True

    def _describe(self, group):
        machines = {
            name: (_phase(each), each.provider_id, each.revision != group.revision)
            for name, each in group.machines.items()
            if not each.error
        }
        return {
            "min": group.min_size,
            "max": group.max_size,
            "count": group.desired,
            "cores": group.cores,
            "memory_mib": group.memory_mib,
            "labels": self.registration(group, group.zones[0]).labels,
            "taints": group.taints,
            "tags": {key.removeprefix("tidemark.dev/"): text for key, text in group.tags.items()},
            "revision": group.revision,
            "rolling": group.rolling,
            "failure": next((each.name for each in group.counted if each.error), None),
            "machines": machines,
        }


async def _call(transport, *request):
    return await transport.send(request)


def _phase(machine):
    return "going" if machine.going else "running" if machine.running else "coming"
