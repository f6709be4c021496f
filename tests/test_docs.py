"""The manual names all that is public, its links lead somewhere, and it stays short."""

import re
from pathlib import Path

import pytest

from otel_wf.cli.main import COMMANDS
from otel_wf.conventions import attributes, causes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_SUFFIXES = (".py", ".yml", ".yaml")
REFERENCE = ROOT / "docs/reference"
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_attribute_cause_command_and_setting_is_in_the_manual():
    source = "\n".join(path.read_text() for path in (ROOT / "otel_wf").rglob("*.py"))
    names = {v for v in vars(attributes).values() if str(v).startswith("wf.")}
    names |= {value for name, value in vars(causes).items() if name.isupper() and isinstance(value, str)}
    names |= {*COMMANDS, *re.findall(r'"(OTEL_WF_(?!SECRET)[A-Z_]+)"', source)}
    assert {name for name in names if f"`{name}" not in MANUAL} == set()


def test_the_pages_to_learn_from_stay_short():
    pages = [page for page in PAGES if page.parent != REFERENCE and page.name != "architecture.md"]
    assert sum(len(page.read_text().split()) for page in pages) <= 12_000


def test_the_reference_lists_its_pages():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\)", (REFERENCE / "README.md").read_text())
    assert sorted([*listed, "README.md"]) == sorted(page.name for page in REFERENCE.iterdir())


def test_the_source_names_only_pages_that_exist():
    folders = ("otel_wf", "benchmarks", "collector-config", "grafana", "tests")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
