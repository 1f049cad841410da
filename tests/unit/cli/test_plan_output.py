"""How `tidemark plan` words a plan."""

import pytest

from services.cli.output.plan import say_plan
from services.cluster.prices import ESTIMATED
from services.sandbox.manifests import deployment
from tests.unit.history.dumps import group, plan, running


@pytest.mark.parametrize("is_priced", [True, False])
async def test_the_note_on_estimates_comes_only_with_a_starred_price(is_priced, capsys):
    small, large = group("small", nodes=1), group("large", cpu="8")
    for unpriced in [small] if is_priced else [small, large]:
        del unpriced[0]["metadata"]["annotations"]["tidemark.dev/price"]

    say_plan(await plan(small, large, running("web", "small-0"), deployment("api", cpu="6")))

    text = capsys.readouterr().out
    assert "Estimated cost" in text
    assert (ESTIMATED in text) == ("*" in text.replace(ESTIMATED, "")) == (not is_priced)
