"""What a config file's origin means: whether the user wrote it, and whether its run has moved."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

RUN_CONFIG = "config.yaml"
_RUN_FILES = ("checkpoint_*.pth", "model_final.pth", "metrics.json", "log.txt")


def own_files(path: Path, shipped: Path) -> Iterator[dict[str, Any]]:
    """The content of the user's own files among `path` and its bases.

    A shipped config and the full config that a run saved are not the user's choices.
    """
    text = path.read_bytes()
    content = yaml.safe_load(text)
    is_shipped = any(file.name == path.name and file.read_bytes() == text for file in shipped.rglob("*.yaml"))
    is_saved = "GLOBAL" in content  # a node of Detectron2's that nobody sets
    if is_shipped or is_saved:
        return
    bases = content.pop("_BASE_", [])
    yield content
    for base in [bases] if isinstance(bases, str) else bases:
        if "://" not in base:
            yield from own_files(path.parent / Path(base).expanduser(), shipped)


def paths_beside(path: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    """The paths in the files that a run wrote, for the folder that they are in now.

    Otherwise a copy of the run would write into the original, and read the original's model.
    """
    folder = path.resolve().parent
    in_a_run = any(any(folder.glob(pattern)) for pattern in _RUN_FILES)
    if path.name == RUN_CONFIG and "GLOBAL.HACK" in settings and in_a_run:
        return {"OUTPUT_DIR": str(folder)}
    model = folder / f"{path.stem}.pth"
    if Path(str(settings.get("MODEL.WEIGHTS"))).name == model.name and model.is_file():
        return {"MODEL.WEIGHTS": str(model)}
    return {}
