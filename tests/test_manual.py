"""The manual says what the product does."""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT, write_coco
from PIL import Image

from daod.cli import main
from daod.config import as_overrides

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


def steps_of(page):
    """Its `daod` commands as lists of arguments, and its Python snippets, in order."""
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            yield code
        else:
            yield from (shlex.split(line, True)[1:] for line in code.splitlines() if line.startswith("daod "))


def test_the_readme_and_the_walkthrough_run_as_written(tmp_path, monkeypatch, tiny_dinov2, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("day", "night_val")):
        write_coco(tmp_path / name / "images", seed=seed).rename(f"{name}/labels.json")
    write_coco(tmp_path / "night", seed=2).unlink()
    Image.open("night/0.png").save("photo.jpg")
    small = {"MODEL.DEVICE": "cpu", "INPUT.MIN_SIZE_TEST": 56, "MODEL.DENSE.WIDTH": 32}
    shortened = {
        "adapt": small | {"MODEL.WEIGHTS": tiny_dinov2, "SOLVER.MAX_ITER": 80, "SOLVER.BASE_LR": 0.02},
        "distill": small | {"MODEL.WEIGHTS": "", "SOLVER.MAX_ITER": 3, "TEST.REPORT": False},
    }
    walkthrough = list(steps_of("docs/walkthrough.md"))
    steps = walkthrough + [step for step in steps_of("README.md") if step not in walkthrough]
    for step in steps:
        if isinstance(step, str):
            exec(step, {})
        else:
            main([*step, *map(str, as_overrides(shortened.get(step[0], {})))])

    written = "day.jpg boxes.jpg night.onnx scores/evaluation.html found/predictions.json"
    for file in [*written.split(), "output/night/report.html", "output/fast/model_final.pth"]:
        assert (tmp_path / file).stat().st_size, file
    printed = capsys.readouterr().out
    page = (ROOT / "docs/walkthrough.md").read_text()
    for words in ("No problems found", "The detector is output/night/", "AP by class", "of your images"):
        assert words in printed and words in page
