"""Whether adaptation helped, in a sentence or two."""

from collections.abc import Sequence

from .run import Run

NOISE = 1.5  # AP50 points that another seed may give or take


def _worded(gain: float, better: str, same: str, worse: str) -> str:
    return better if gain >= NOISE else worse if gain <= -NOISE else same


def _on_test_set(run: Run, name: str, runs: Sequence[Run]) -> str:
    now = run.scores[name]["metrics"]["AP50"]
    if run.source_only:
        return f"Trained on the source alone, it has an AP50 of {now:.1f} on {name}."
    for control in runs:
        if control.source_only and control.steps == run.steps and name in control.scores:
            other = control.scores[name]["metrics"]["AP50"]
            answer = _worded(now - other, "helped", "made no clear difference", "did harm")
            return (
                f"Adaptation {answer} on {name}: AP50 is {now:.1f}, against {other:.1f} for {control.name}."
            )
    if earlier := run.before.get("scores", {}).get(name):
        then = earlier["metrics"]["AP50"]
        course = _worded(now - then, "rose", "hardly moved", "fell")
        caution = " Longer training may explain some or all of that." * (course == "rose")
        return f"AP50 on {name} {course} during adaptation, from {then:.1f} to {now:.1f}.{caution}"
    return f"AP50 on {name} is {now:.1f}. There is no unadapted detector to compare with."


def verdict(run: Run, runs: Sequence[Run] = ()) -> str:
    """A source-only run of equal length among `runs` is the fairest comparison."""
    if not run.finished:
        return f"The run has not finished its {run.steps} steps."
    sentences = [_on_test_set(run, name, runs) for name in run.scores]
    if not sentences and (scores := [*run.series.get("agreement", {}).values()]):
        course = f"went from {scores[0]:.1f} to" if scores[1:] else "is"
        best = f", with a best of {max(scores):.1f}" * (max(scores) > scores[-1])
        sentences.append(
            f"There are no target labels. The label-free agreement {course} {scores[-1]:.1f}{best}."
        )
    if run.fall:
        sentences.append(run.fall.describe())
    if delivered := run.after.get("delivered_steps"):  # only in the folders of version 0.3
        sentences.append(f"The label-free score fell, so the teacher after {delivered} steps was delivered.")
    return " ".join(sentences) or "The run has no test set and no label-free score."
