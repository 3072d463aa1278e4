"""The manual says what the product does."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_references_are_up_to_date_and_explain_every_key(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/write_reference.py", "--output", tmp_path], check=True)
    for name in ("config.md", "api.md"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), (
            "run tools/write_reference.py"
        )
    keys = (tmp_path / "config.md").read_text()
    assert "| `SOCCER.PSEUDO_THRESHOLD` | `0.8` |  | δ: teacher detections" in keys
    assert "|  |\n" not in keys


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
