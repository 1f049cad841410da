"""Whatever the manual points to, and whatever points to the manual, exists."""

import re
from pathlib import Path

import pytest

from events.reasons import Need, PodRule

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDERS = ("events", "store", "migrations", "services", "tests", "deploy")
TEXT = {"", ".py", ".js", ".html", ".json", ".yaml", ".tpl", ".txt"}
# deploy/tidemark-all is kubectl's name for a Deployment, and users write deploy/tidemark.env.
PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(FOLDERS)})/(?!tidemark)[\w/-]+(?:\.\w+)?")
MODULE = re.compile(r"(?:python -m|from) ((?:services|tests)\.[\w.]*\w)")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    return [each for each in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in each]


def exists(link, start):
    """`start` is the page that has the link, or the folder that it is relative to."""
    name, _, anchor = link.partition("#")
    target = (start if start.is_dir() else start.parent) / name if name else start
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_paths_and_modules_exist(page):
    text = page.read_text()
    modules = [each.replace(".", "/") for each in MODULE.findall(text)]

    assert [each for each in links(page) if not exists(each, page)] == []
    assert [each for each in PATH.findall(text) if not exists(each, ROOT)] == []
    assert [x for x in modules if not (exists(x, ROOT) or exists(f"{x}.py", ROOT))] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / each for each in links(PAGES[0])}

    assert set(PAGES[1:]) <= linked


def test_every_page_that_the_source_names_exists():
    files = (each for folder in FOLDERS for each in (ROOT / folder).rglob("*"))
    named = {
        (link, str(file.relative_to(ROOT)))
        for file in files
        if file.suffix in TEXT and file.is_file()
        for link in re.findall(r"docs/[\w.-]+\.(?:md|json)(?:#[\w-]+)?", file.read_text("latin-1"))
    }

    assert named
    assert {(link, file) for link, file in named if not exists(link, ROOT)} == set()


def test_every_reason_that_keeps_a_node_is_listed():
    text = (ROOT / "docs/sql.md").read_text()

    assert [each for each in (*Need, *PodRule) if f"`{each}`" not in text] == []
