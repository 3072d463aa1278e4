"""Which of a test set's boxes a detector is scored on, and under which names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data import Dataset
from ..data.class_matching import absent, listed, names_of, require_classes, scored_on_classes
from ..data.dataset import class_key, distinct_classes
from ..data.fingerprints import label_fingerprints
from ..errors import DaodError
from .scored_files import ScoredFile


@dataclass(frozen=True)
class ScoredLabels:
    """A test set as one detector is scored on it.

    Args:
        dataset: on the detector's classes, under their new names.
        class_indices: for each of the detector's own classes, its index in `dataset`.
    """

    dataset: Dataset
    class_indices: np.ndarray

    def renumbered(self, detections: np.ndarray) -> np.ndarray:
        """The detector's own detections [n, 7] on the dataset's classes."""
        detections = detections.copy()
        detections[:, 1] = self.class_indices[detections[:, 1].astype(int)]
        return detections


def scored_labels(
    files: Sequence[ScoredFile], classes: Sequence[str], renames: Mapping[str, str]
) -> list[ScoredLabels]:
    """The labels for each file. All have the same objects: those of the classes that every detector knows.

    Args:
        classes: if any, only these are scored.
        renames: for the labels. A detector's class follows if the labels are left without its name.
    """
    known = [*files[0].dataset.classes, *(name for file in files for name in file.classes)]
    require_classes("--rename", list(renames), distinct_classes(known), "the data, with the model,")
    labels = [_labels_for(file, classes, renames) for file in files]
    if len(files) == 1:
        return labels

    names = [names_of([own.dataset], with_boxes=True) for own in labels]
    shared = [name for name in names[0] if not any(absent([name], own) for own in names)]
    if not shared:
        lists = "; ".join(f"{file.path} has {listed(own)}" for file, own in zip(files, names, strict=True))
        raise DaodError(f"the models share no labelled class: {lists}. Match them with --rename OLD=NEW")
    labels = [replace(own, dataset=_only(own.dataset, shared)) for own in labels]
    first = label_fingerprints(labels[0].dataset)
    for file, own in zip(files[1:], labels[1:], strict=True):
        if (label_fingerprints(own.dataset) != first).any():
            raise DaodError(
                f"{files[0].path} and {file.path} were trained with the labels renamed in different ways: "
                f"{files[0].renames or 'not at all'} and {file.renames or 'not at all'}. "
                "Choose one with --rename OLD=NEW"
            )
    return labels


def _labels_for(file: ScoredFile, chosen: Sequence[str], renames: Mapping[str, str]) -> ScoredLabels:
    labelled = names_of([file.dataset.renamed(renames)], with_boxes=True)
    followed = {class_key(old): renames[old] for old in absent(renames, labelled)}

    def new_name(name: str) -> str:
        return followed.get(class_key(name), name)

    as_in_training = {old: new_name(new) for old, new in file.renames.items()}
    dataset = file.dataset.renamed(as_in_training | dict(renames))
    classes = distinct_classes(map(new_name, file.classes))
    if chosen:
        require_classes("--classes", chosen, names_of([dataset], with_boxes=True), dataset.name)
        require_classes("--classes", chosen, classes, str(file.path))
        dataset = _only(dataset, chosen)
    index = {class_key(name): position for position, name in enumerate(classes)}
    indices = np.array([index[class_key(new_name(name))] for name in file.classes], dtype=int)
    return ScoredLabels(scored_on_classes(dataset, classes), indices)


def _only(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """With the same classes, but with boxes of only those names. The protocol says which are left out."""
    others = absent(names_of([dataset], with_boxes=True), names)
    if not others:
        return dataset
    left_out = ", ".join(filter(None, [dataset.protocol.get("classes left out"), *others]))
    is_kept = np.array([name not in others for name in dataset.classes])
    dataset = replace(dataset, protocol=dataset.protocol | {"classes left out": left_out})
    return dataset.select_boxes(is_kept[dataset.box_classes])
