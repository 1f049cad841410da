"""Messages as bytes, spelled out by field number, since the fake shares the definitions."""

import random
import struct
from datetime import UTC, datetime, timedelta

import pytest

from services.providers.cloud.errors import Malformed
from services.providers.externalgrpc.api import Bounds, Instance, InstanceState, NodeRef, Server
from services.providers.externalgrpc.descriptions import Descriptions
from services.providers.protocol import GroupOptions, Taint, Template, Unavailable


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, *values):
    """A field that holds a number, text, or the fields of a message."""
    if isinstance(values[0], int):
        return varint(number << 3) + varint(values[0])
    if isinstance(values[0], float):
        return varint(number << 3 | 1) + struct.pack("<d", values[0])
    data = b"".join(each.encode() if isinstance(each, str) else each for each in values)
    return varint(number << 3 | 2) + varint(len(data)) + data


def entry(number, key, value):
    return field(number, field(1, key), field(2, value))


class Canned:
    def __init__(self, **replies):
        self.replies, self.asked = replies, {}
        self.server = Server(self, 5)

    async def read(self, call, request):
        self.asked[call] = request
        return self.replies.get(call, b"")

    async def write(self, call, request, *, by):
        self.asked[call] = request


def template_node(cpu="3900m"):
    return (
        field(1, field(1, "web-17"), entry(11, "pool", "web"), entry(12, "tidemark.dev/roll", "1"))
        + field(2, field(3, "id"), field(5, field(1, "k"), field(2, "v"), field(3, "NoExecute")))
        + field(3, entry(1, "cpu", field(1, "4")), entry(2, "cpu", field(1, cpu)))
    )


async def test_groups_and_instances_are_read():
    error = field(2, field(1, "code"), field(2, "words"), field(3, 99))
    server = Canned(
        NodeGroups=field(1, field(1, "web"), field(2, 1), field(3, 9), field(4, "debug")),
        NodeGroupTargetSize=field(1, 300),
        NodeGroupNodes=field(1, field(1, "x://1"), field(2, field(1, 2), error)),
    ).server

    assert await server.groups() == {"web": Bounds(1, 9)}
    assert await server.size("web") == 300
    assert await server.instances("web") == (
        Instance("x://1", InstanceState.CREATING, "code: words"),
    )


async def test_writes_are_spelled_as_the_protocol_has_them():
    canned, node = Canned(), NodeRef("x://1", "one", {"l": "1"}, {"a": "2"})

    await canned.server.resize("web", 2, by=0)
    await canned.server.resize("web", -2, by=0)
    await canned.server.delete("web", [node], by=0)

    named = field(1, field(1, "x://1"), field(2, "one"), entry(3, "l", "1"), entry(4, "a", "2"))
    assert canned.asked == {
        "NodeGroupIncreaseSize": field(1, 2) + field(2, "web"),
        "NodeGroupDecreaseTargetSize": field(1, -2) + field(2, "web"),
        "NodeGroupDeleteNodes": named + field(2, "web"),
    }


@pytest.mark.parametrize("numbers", [[1], [2], [1, 2]], ids=["1.33", "1.35", "1.34.2"])
async def test_a_template_is_read_from_either_field(numbers):
    reply = b"".join(field(number, template_node()) for number in numbers)

    found = await Descriptions(Canned(NodeGroupTemplateNodeInfo=reply).server, 60).of("web")

    taints = (Taint("k", "v", "NoExecute"),)
    assert found.template == Template({"pods": 110, "cpu": 3900}, {"pool": "web"}, taints)
    assert found.tags == {"roll": "1"}


@pytest.mark.parametrize(
    "unneeded", [field(3, field(1, 90 * 10**9)), field(8, field(1, 90))], ids=["old", "new"]
)
async def test_a_duration_is_read_in_either_form_and_an_absent_one_is_not_zero(unneeded):
    reply = field(1, field(1, 0.25), field(2, 0.75), unneeded)

    found = await Descriptions(Canned(NodeGroupGetOptions=reply).server, 60).of("web")

    assert found.options == GroupOptions(0.25, 0.75, timedelta(seconds=90))


async def test_requests_carry_times_and_durations_in_both_forms():
    canned = Canned(PricingNodePrice=field(1, 0.5))

    await Descriptions(canned.server, 60).of("web")
    price = await canned.server.hourly_price(NodeRef("", "n"), datetime.fromtimestamp(100, UTC))

    waits = {3: 601 * 10**9, 4: 1201 * 10**9, 5: 901 * 10**9, 8: 601, 9: 1201, 10: 901}
    defaults = [
        field(1, 0.501),
        field(2, 0.501),
        *(field(n, field(1, w)) for n, w in waits.items()),
    ]
    assert canned.asked["NodeGroupGetOptions"] == field(1, "web") + field(2, *defaults)
    times = [field(n, field(1, at)) for n, at in {2: 100, 3: 3700, 4: 100, 5: 3700}.items()]
    assert canned.asked["PricingNodePrice"] == b"".join([field(1, field(2, "n")), *times])
    assert price == 0.5


async def test_a_bad_quantity_names_its_resource():
    canned = Canned(NodeGroupTemplateNodeInfo=field(2, template_node(cpu="lots")))

    with pytest.raises(Malformed, match="the resource cpu of its template is wrong"):
        await Descriptions(canned.server, 60).of("web")


async def test_a_damaged_reply_is_read_or_refused_and_never_crashes():
    rng, outcomes = random.Random(0), set()
    options = field(1, field(1, 0.25), field(4, field(1, 2**62)), field(8, field(1, 2**62)))
    replies = {
        "NodeGroupTemplateNodeInfo": field(2, template_node()),
        "NodeGroupGetOptions": options,
    }
    for _ in range(500):
        call = rng.choice(list(replies))
        damaged = bytearray(replies[call])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            found = await Descriptions(Canned(**{call: bytes(damaged)}).server, 60).of("web")
        except (Unavailable, Malformed) as error:
            found = error
        outcomes.add(type(found).__name__)
    assert outcomes == {"Description", "Unavailable", "Malformed"}
