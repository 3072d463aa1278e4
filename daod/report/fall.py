"""What a run records, and says, when its label-free score has fallen."""

from dataclasses import dataclass
from pathlib import Path

FALL_FILE = Path("fall/fall.json")  # in the run's folder


@dataclass(frozen=True)
class Fall:
    """The best-scoring teacher of a run beside its last one.

    Args:
        best_agreement, last_agreement: their label-free scores.
        steps: when the earlier teacher was taken.
        file: its name in the run's folder.
        earlier_ap50, last_ap50: their AP50 on each test set.
    """

    best_agreement: float
    last_agreement: float
    steps: int
    file: str
    earlier_ap50: dict[str, float]
    last_ap50: dict[str, float]

    def describe(self) -> str:
        sentences = [
            f"The label-free agreement fell from {self.best_agreement:.1f} to {self.last_agreement:.1f}, "
            "which may or may not mean a worse detector.",
            f"model_final.pth is the last teacher; the one after {self.steps} steps is {self.file}.",
        ]
        for test_set, earlier in self.earlier_ap50.items():
            last = self.last_ap50[test_set]
            sentences.append(
                f"AP50 on {test_set} is {last:.1f} for the last and {earlier:.1f} for the earlier."
            )
        if not self.earlier_ap50:
            sentences.append("To choose between them, label some target images and run `daod eval` on both.")
        return " ".join(sentences)
