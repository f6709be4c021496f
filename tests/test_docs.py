"""The manual names all that is public, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from otel_wf.cli.main import COMMANDS
from otel_wf.conventions import attributes, causes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_attribute_cause_command_and_setting_is_in_the_manual():
    source = "\n".join(path.read_text() for path in (ROOT / "otel_wf").rglob("*.py"))
    names = {v for v in vars(attributes).values() if str(v).startswith("wf.")}
    names |= {value for name, value in vars(causes).items() if name.isupper() and isinstance(value, str)}
    names |= {*COMMANDS, *re.findall(r'"(OTEL_WF_(?!SECRET)[A-Z_]+)"', source)}
    assert {name for name in names if f"`{name}" not in MANUAL} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
