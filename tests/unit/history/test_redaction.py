from itertools import groupby

import pytest

from events import encode, kind_of
from events.state import short_id
from services.history.export.pseudonyms import Pseudonyms
from services.history.export.redaction import Redaction, Survey
from tests.unit.history.recorded import SECRET, afternoon, deciders, folded


async def redacted(after):
    entries = afternoon().entries
    start = folded(entries[:after])

    async def stream():
        for entry in entries[after:]:
            yield entry

    hide = Redaction(await Survey.of(start, stream()))
    return hide.state(start), [hide.entry(entry) for entry in entries[after:]]


@pytest.mark.parametrize("after", [0, 40])
async def test_every_decision_is_made_again_from_the_redacted_log(after):
    state, entries = await redacted(after)
    roles, kinds = deciders(), set()

    for (author, basis), group in groupby(entries, lambda entry: (entry.author, entry.basis)):
        logged = list(group)
        if basis and basis.position == state.position:
            decide, _ = roles[author]
            assert decide(state, basis.at).events == tuple(entry.event for entry in logged)
            kinds |= {kind_of(entry.event) for entry in logged}
        for entry in logged:
            state.apply(entry)

    assert kinds >= {"floor_raised", "pods_judged", "removal_requested", "hold_placed"}
    assert after or kinds >= {"roll_started", "claim_taken"}


@pytest.mark.parametrize("after", [0, 40])
async def test_no_name_survives_in_the_entries_or_the_starting_state(after):
    text = encode(await redacted(after)).decode()

    assert SECRET in encode(afternoon().entries).decode()
    assert SECRET not in text
    assert not [shape for shape in afternoon().state.shapes if shape in text]
    assert "MachineDeployment/" in text


@pytest.mark.parametrize(
    "name",
    [
        "workers",
        "web",
        "prod",
        "123456789012",
        "10.0.3.17",
        "i-0abc123",
        "alice@example.com",
        "köln",
    ],
)
def test_everyday_names_addresses_and_account_numbers_are_hidden(name):
    assert Pseudonyms().text(f"node-role.kubernetes.io/{name}") == "x1/x2"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("aws:///eu-west-1a/i-0abc", "aws:////i-0abc"),
        (
            "azure:///RG/virtualMachineScaleSets/Pool/3",
            "azure:///rg/virtualmachinescalesets/pool/3",
        ),
    ],
)
def test_two_spellings_of_one_instance_still_match(one, other):
    hide = Pseudonyms().text

    assert short_id(hide(one)) == short_id(hide(other))
