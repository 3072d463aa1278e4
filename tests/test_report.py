import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import edit_json, tiny_mrt, write_coco

from daod.cli import main
from daod.engine import train
from daod.report.page import write_report
from daod.report.run import Run
from daod.report.verdict import verdict

HOSTILE = ['<script>alert("x")</script>', r"$\frac$ & </svg>", "_{{ 7 * 7 }} 行人"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text += data


def test_a_run_ends_with_one_page_in_which_names_stay_text(run_config, tmp_path):
    sets = [write_coco(tmp_path / name, seed=seed) for seed, name in enumerate(("day", "night", "val"))]
    for path in sets:
        edit_json(
            path,
            lambda content: [
                entry.update(name=name) for entry, name in zip(content["categories"], HOSTILE, strict=True)
            ],
        )
    (tmp_path / "night/0.png").rename(tmp_path / 'night/"><b>.png')
    data = {
        "DATASETS.TRAIN": str(sets[0]),
        "DATASETS.TARGET": str(tmp_path / "night"),
        "DATASETS.TEST": str(sets[2]),
    }
    cfg = run_config(
        data | {"TEST.REPORT": True, "TEACHER.SCORE_IMAGES": 2, "TEST.MODELS": ("teacher", "student")},
        base=tiny_mrt,
    )
    score = train(cfg)["teacher"]["val"].metrics["AP50"]
    page = Page(Path(cfg.OUTPUT_DIR, "report.html"))
    assert f"to {score:.1f}." in page.text and "script" not in page.tags and page.tags.count("b") == 2
    assert all(page.text.count(name) >= 5 for name in HOSTILE) and '"><b>.png' in page.text
    assert page.links and all(link.startswith(("data:", "#")) for link in page.links)
    assert page.tags.count("svg") == 9 and page.tags.count("img") == 8
    assert all(mark in page.text for mark in ("teaching", "retraining", "student, val", "Seed"))


def test_runs_are_compared_from_their_folders_alone(run_config, tmp_path, capsys):
    settings = {"TEST.REPORT": True, "TEACHER.BURN_IN": 0.5, "TEACHER.SCORE_IMAGES": 2, "DATASETS.TEST": ()}
    train(run_config(settings, "unlabelled")), train(run_config(folder="bare"))
    with (tmp_path / "bare/metrics.json").open("a") as killed:
        killed.write('{"data_ti{"iteration": 7, "lr": 1}\n')
    for run in ("unlabelled", "bare"):
        shutil.copytree(tmp_path / run, tmp_path / "moved" / run)
    main(["report", *map(str, (tmp_path / "moved").iterdir()), "--output", str(tmp_path / "both.html")])
    text = Page(tmp_path / "both.html").text
    assert "The label-free agreement is" in text and "no unadapted detector" in text
    with pytest.raises(SystemExit):
        main(["report", str(tmp_path)])
    assert "not a run's output folder" in capsys.readouterr().err


def test_runs_are_compared_on_test_sets_of_the_same_content_whatever_their_names(run_config, tmp_path):
    adapted = write_coco(tmp_path / "a/val", seed=2)
    renamed = write_coco(tmp_path / "b/renamed", seed=2)
    edit_json(renamed, lambda content: [content[part].reverse() for part in ("images", "annotations")])
    relabelled = write_coco(tmp_path / "c/val", seed=2)
    edit_json(relabelled, lambda content: content["annotations"].pop())
    repainted = write_coco(tmp_path / "d/val", seed=2)
    shutil.copy(write_coco(tmp_path / "e", seed=3).with_suffix("") / "0.png", tmp_path / "d/val/0.png")

    settings = {"TEST.REPORT": True, "SOLVER.MAX_ITER": 1}
    train(run_config(settings | {"DATASETS.TEST": str(adapted)}, "adapted"))
    control = settings | {"MODEL.META_ARCHITECTURE": "PaddedRCNN"}
    for labels, compared in ((renamed, True), (relabelled, False), (repainted, False)):
        cfg = run_config(control | {"DATASETS.TEST": str(labels)})
        train(cfg)
        text = Page(write_report([tmp_path / "adapted", Path(cfg.OUTPUT_DIR)])).text
        assert (", against " in text) == ("AP50 of these runs" in text) == compared
        assert text.count("Not compared with the other runs") == (0 if compared else 2)


def made_up_run(folder, before, after, steps=9, fingerprint="1f", config=""):
    (folder / "report").mkdir(parents=True)
    (folder / "config.yaml").write_text(
        f"{{SOLVER: {{MAX_ITER: {steps}}}, MODEL: {{META_ARCHITECTURE: ALDI}}, {config}}}"
    )
    (folder / "report/run.json").write_text(json.dumps({"source_only": before is None}))
    for moment, value in (("before", before), ("after", after)):
        if value:
            (folder / f"report/{moment}.json").write_text(
                json.dumps({"scores": {"fog": {"metrics": {"AP50": value}, "fingerprint": fingerprint}}})
            )
    return Run(folder, folder.name)


@pytest.mark.parametrize(
    ("after", "alone", "compared"),
    [
        (40, "rose", "helped"),
        (29, "rose", "made no clear difference"),
        (21, "hardly moved", "did harm"),
        (10, "fell", "did harm"),
    ],
)
def test_only_a_source_only_run_of_equal_length_shows_that_adaptation_helped(
    tmp_path, after, alone, compared
):
    run, control, shorter = (
        made_up_run(tmp_path / name, *scores)
        for name, *scores in (("a", 20, after), ("b", None, 30), ("c", None, 5, 4))
    )
    assert verdict(run, [run, shorter]).startswith(
        f"AP50 on fog {alone} during adaptation, from 20.0 to {after}.0."
    )
    assert (
        verdict(run, [run, shorter, control])
        == f"Adaptation {compared} on fog: AP50 is {after}.0, against 30.0 for b."
    )
    assert "not finished" in verdict(made_up_run(tmp_path / "d", 20, None))


def test_runs_that_record_no_fingerprint_are_compared_only_with_their_own_start(tmp_path):
    run = made_up_run(tmp_path / "a", 20, 93, fingerprint=None)
    control = made_up_run(tmp_path / "b", None, 5, fingerprint=None)
    assert verdict(run, [run, control]).startswith("AP50 on fog rose during adaptation, from 20.0 to 93.0.")


def test_a_test_set_that_changed_on_resume_has_no_earlier_score(tmp_path):
    run = made_up_run(tmp_path / "a", 20, 93)
    run.before["scores"]["fog"]["fingerprint"] = "2e"
    assert "no unadapted detector" in verdict(run)


@pytest.mark.parametrize(
    ("before", "config", "recipe"),
    [
        (1, "RECIPE: default", "default"),
        (1, "RECIPE: ''", "ALDI"),
        (None, "RECIPE: default", "source only"),
        (1, "INPUT: {SOURCE_AUG: {TARGET_STYLE_PROB: 0.6}}", "default"),
        (1, "INPUT: {SOURCE_AUG: {TARGET_STYLE_PROB: 0.0}}", "ALDI"),
    ],
)
def test_a_recipe_is_not_named_after_the_method_that_it_builds_on(tmp_path, before, config, recipe):
    assert made_up_run(tmp_path / "a", before, 2, config=config).recipe == recipe
