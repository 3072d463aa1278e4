"""Images without labels."""

from collections.abc import Sequence

from ..dataset import Dataset, DatasetBuilder


def unlabelled(name: str, files: Sequence[str]) -> Dataset:
    builder = DatasetBuilder(name, "images")
    for file in files:
        builder.add_image(file)
    return builder.build()
