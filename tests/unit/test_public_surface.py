"""What a release made public stays. More may be added."""

import ast
from importlib.metadata import version

import pytest

from events.entries import KINDS
from tests.fixtures import RELEASES, ROOT, SURFACE
from tests.fixtures.surface import public_surface

INTERNAL = (
    *("checkpoint", "class ", "events exports ", "export header"),
    *(f"command tidemark {name} --needless" for name in ("run", "doctor", "plan", "release")),
    *(f"reason {kind}{end}" for kind in KINDS for end in " ."),
)
"""0.1.0 listed these too. That its checkpoints and exports open is shown by opening them."""
MIGRATIONS = sorted(ROOT.parents[1].glob("migrations/versions/*.py"))


def test_this_version_has_saved_its_fixtures():
    saved = [folder.name for folder in RELEASES]

    assert version("tidemark-autoscaler") in saved, "run: uv run python -m tests.fixtures"


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_nothing_public_has_been_removed_or_renamed(release):
    saved = (release / SURFACE).read_text().splitlines()
    gone = {line for line in saved if not line.startswith(INTERNAL)} - public_surface()

    assert not gone, f"Users of {release.name} depend on these:\n" + "\n".join(sorted(gone))


@pytest.mark.parametrize("path", MIGRATIONS, ids=lambda path: path.stem)
def test_a_migration_imports_nothing_that_a_later_version_could_change(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]

    assert {name.partition(".")[0] for name in modules} <= {"alembic", "sqlalchemy", "typing"}
