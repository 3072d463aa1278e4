"""Several detectors on one test set, and whether that set can tell them apart."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..data.dataset import class_key
from .assessment import Assessment
from .bootstrap import resample_weights, resampled_ap
from .tables import Table, printable

CONFIDENCE = 95
_FEWEST_IMAGES = 20  # with fewer, a bootstrap's interval is too narrow to go by


@dataclass(frozen=True)
class Difference:
    """A figure of one detector less that of the first, in points, and the interval around it."""

    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.difference:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


@dataclass(frozen=True)
class Comparison:
    """Detectors that were scored on the same objects. Each is compared with the first.

    Args:
        models: each one's assessment.
        differences: for each model after the first, those in "AP50", "AP" and each "AP50-CLASS".
        resamples: how many test sets the bootstrap drew.
    """

    models: list[Assessment]
    differences: list[dict[str, Difference]]
    resamples: int

    def summary(self) -> dict[str, Any]:
        """What `daod eval --json` prints."""
        first, *others = self.models
        return {
            "models": [{"name": model.name} | model.summary() for model in self.models],
            "differences": [
                {"model": model.name, "baseline": first.name} | {key: asdict(own[key]) for key in own}
                for model, own in zip(others, self.differences, strict=True)
            ],
            "confidence": CONFIDENCE,
            "resamples": self.resamples,
        }

    def conclusions(self) -> list[str]:
        """A sentence for each model after the first."""
        first, *others = self.models
        images = len(first.mistakes.matching.dataset)
        sentences = []
        for model, differences in zip(others, self.differences, strict=True):
            ap50 = differences["AP50"]
            if images < _FEWEST_IMAGES:
                answer = f"Under {_FEWEST_IMAGES} images are too few to tell {model.name} from {first.name}"
            elif ap50.low <= 0 <= ap50.high:
                answer = f"These {images} images cannot tell {model.name} from {first.name}"
            else:
                answer = f"{model.name} is {'better' if ap50.low > 0 else 'worse'} than {first.name}"
            sentences.append(f"{answer}: AP50 differs by {ap50}.")
        return sentences

    def tables(self) -> list[Table]:
        first, *others = self.models
        figures = [
            (model.name, {key: model.metrics[key] for key in ("AP", "AP50", "AP75")} | model.best.rates())
            for model in self.models
        ]
        tables = [Table.of("Models, each at its best F1", "model", figures)]
        if others:
            rows = [[key, *(str(own[key]) for own in self.differences)] for key in self.differences[0]]
            title = f"Difference from {first.name}, with its {CONFIDENCE}% interval"
            tables.append(Table(title, ["", *(model.name for model in others)], rows))
        return tables

    def table(self) -> str:
        """What `daod eval` prints."""
        parts = [f"## {model.name}\n\n{model.table()}" for model in self.models]
        parts += ["## Comparison", *(table.text() for table in self.tables()), *self.conclusions()]
        return printable("\n\n".join(parts))

    def __repr__(self) -> str:
        return self.table()


def compare(models: Sequence[Assessment]) -> Comparison:
    """A paired bootstrap: every model is scored on the same resamples of the images."""
    first = models[0]
    weights = resample_weights(len(first.mistakes.matching.dataset))
    baseline, *others = (_figures(model, first.classes, weights) for model in models)
    differences = [{key: _difference(own[key] - baseline[key]) for key in own} for own in others]
    return Comparison(list(models), differences, weights.shape[1])


def _figures(model: Assessment, classes: Sequence[str], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each figure [1 + R], on the real test set and then on each resample. Keys spell as `classes` do."""
    with_real = np.pad(weights, ((0, 0), (1, 0)), constant_values=1)
    by_key = {class_key(name): ap for name, ap in resampled_ap(model.mistakes.matching, with_real).items()}
    ap = np.ma.masked_invalid([by_key[class_key(name)] for name in classes])
    figures = {"AP50": ap[:, 0].mean(0), "AP": ap.mean((0, 1))}
    return figures | {f"AP50-{name}": ap[kind, 0] for kind, name in enumerate(classes)}


def _difference(values: Any) -> Difference:
    """From a masked array [1 + R]."""
    tail = (100 - CONFIDENCE) / 2
    low, high = np.percentile(values[1:].compressed(), [tail, 100 - tail]).tolist()
    return Difference(float(values[0]), low, high)
