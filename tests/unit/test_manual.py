"""The manual's links, and the pages that the source cites, lead somewhere."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bench/**/*.md")]
_FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)


def prose(page: Path) -> str:
    return _FENCED.sub("", page.read_text())


def anchors(page: Path) -> Iterator[str]:
    """As GitHub makes them."""
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE):
        yield re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def leads_somewhere(link: str, directory: Path) -> bool:
    path, _, anchor = link.partition("#")
    return (directory / path).exists() and (not anchor or anchor in anchors(directory / path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    links = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not leads_somewhere(link, page.parent)] == []


def test_the_pages_that_the_source_cites_exist():
    files = [*ROOT.glob("fusionpy/**/*.py"), *ROOT.glob("cext/**/*.pyx"), *ROOT.glob("deploy/**/*")]
    texts = (file.read_bytes() for file in files if file.is_file())
    cited = {link.decode() for text in texts for link in re.findall(rb"docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert cited
    assert [link for link in cited if not leads_somewhere(link, ROOT)] == []
