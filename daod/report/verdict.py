"""Whether adaptation helped, in a sentence or two."""

from collections.abc import Sequence

from .run import Run

NOISE = 1.5  # AP50 points that another seed may give or take


def _worded(gain: float, better: str, same: str, worse: str) -> str:
    if abs(gain) < NOISE:
        return same
    return better if gain > 0 else worse


def _on_test_set(run: Run, test_set: str, runs: Sequence[Run]) -> str:
    now = run.scores[test_set]["metrics"]["AP50"]
    if teacher := run.teacher_scores.get(test_set):
        other = teacher["metrics"]["AP50"]
        return f"AP50 on {test_set} is {now:.1f}, against {other:.1f} for the model it was distilled from."
    if run.source_only:
        return f"Trained on the source alone, it has an AP50 of {now:.1f} on {test_set}."
    for control in runs:
        same_set = control.name_for(run.content_of(test_set))
        if same_set and control.source_only and control.finished and control.steps == run.steps:
            other = control.scores[same_set]["metrics"]["AP50"]
            answer = _worded(now - other, "helped", "made no clear difference", "did harm")
            figures = f"AP50 is {now:.1f}, against {other:.1f} for {control.name}"
            return f"Adaptation {answer} on {test_set}: {figures}."
    earlier = run.score_before(test_set)
    if not earlier:
        return f"AP50 on {test_set} is {now:.1f}. There is no unadapted detector to compare with."
    then = earlier["metrics"]["AP50"]
    course = _worded(now - then, "rose", "hardly moved", "fell")
    sentence = f"AP50 on {test_set} {course} during adaptation, from {then:.1f} to {now:.1f}."
    if course == "rose":
        sentence += " Longer training may explain some or all of that."
    return sentence


def _on_agreement(scores: list[float]) -> str:
    course = f"went from {scores[0]:.1f} to" if len(scores) > 1 else "is"
    return (
        f"There are no target labels. The label-free agreement {course} {scores[-1]:.1f}; "
        "it can show a collapse, but not a gain."
    )


def verdict(run: Run, runs: Sequence[Run] = ()) -> str:
    """A source-only run among `runs`, of equal length and on the same test set, is the fairest comparison."""
    if not run.finished:
        return f"The run has not finished its {run.steps} steps."
    sentences = [_on_test_set(run, test_set, runs) for test_set in run.scores]
    if not sentences and "agreement" in run.series:
        sentences.append(_on_agreement(list(run.series["agreement"].values())))
    if run.fall:
        sentences.append(run.fall.describe())
    if delivered := run.after.get("delivered_steps"):  # only in the folders of version 0.3
        sentences.append(f"The label-free score fell, so the teacher after {delivered} steps was delivered.")
    return " ".join(sentences) or "The run has no test set and no label-free score."
