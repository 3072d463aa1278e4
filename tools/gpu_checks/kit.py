"""What a host with PyTorch but no network lacks, in files that are small enough to send one at a time.

modules.zip holds Detectron2 and the small packages beside it. Its CPU build is enough, since daod takes no
CUDA operator from it. The files data.zip.N-of-M are the parts of one archive, with bdd-mini and the weights.
"""

import importlib.util
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DINOV2 = "facebook/dinov2-base"
RESNET = "timm/resnet50.tv_in1k"
PART_BYTES = 56 * 2**20  # with the checkout, under 64 MiB
_MODULES = (
    "antlr4",
    "detectron2",
    "filelock",
    "fvcore",
    "hydra",
    "ijson",
    "iopath",
    "omegaconf",
    "portalocker",
    "pycocotools",
    "termcolor",
    "yacs",
)


class Kit(NamedTuple):
    """The folders of an unpacked kit. `weights` has one for each model, under its name on the Hub."""

    modules: Path | None = None
    data: Path | None = None
    weights: Path | None = None


def pack(folder: Path, data: Path | None) -> Iterator[Path]:
    """Write the kit's files, and yield each. Without `data` it serves only the items that need none."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty: choose a new folder for the kit")
    with zipfile.ZipFile(
        folder / "modules.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for name in _MODULES:
            spec = importlib.util.find_spec(name)
            if not (spec and spec.origin):
                raise ValueError(f"{name} is not installed: pack the kit in daod's own environment")
            package = Path(spec.origin).parent
            for own in (package, package.with_suffix(".libs")):  # a wheel's libraries lie beside it
                _add_folder(archive, own, own.name)
    yield folder / "modules.zip"
    if data:
        yield from _pack_data(folder, data)


def _add_folder(archive: zipfile.ZipFile, folder: Path, name: str) -> None:
    for file in sorted(folder.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            archive.write(file, name / file.relative_to(folder))


def _pack_data(folder: Path, data: Path) -> Iterator[Path]:
    with tempfile.TemporaryFile(dir=folder) as whole:
        with zipfile.ZipFile(whole, "w", strict_timestamps=False) as archive:
            _add_folder(archive, data, "bdd-mini")
            for name in (DINOV2, RESNET):
                archive.writestr(f"weights/{name}/model.safetensors", _in_half_precision(name))
        count = math.ceil(whole.tell() / PART_BYTES)
        whole.seek(0)
        for part in _parts(folder, count):
            part.write_bytes(whole.read(PART_BYTES))
            yield part


def _in_half_precision(name: str) -> bytes:
    """A model's file from the Hub. Vectors stay as they are: a norm's variance may be too small for fp16."""
    import huggingface_hub
    import safetensors.torch

    tensors = safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    return safetensors.torch.save({key: own.half() if own.dim() > 1 else own for key, own in tensors.items()})


def _parts(folder: Path, count: int) -> list[Path]:
    return [folder / f"data.zip.{number}-of-{count}" for number in range(1, count + 1)]


def unpack(folder: Path) -> Kit:
    """Unpack what has arrived in `folder`, once. The data waits until all of its parts are there."""
    modules = _extracted([folder / "modules.zip"], folder / "modules")
    any_part = next(folder.glob("data.zip.*-of-*"), None)
    if not any_part:
        return Kit(modules)
    parts = _parts(folder, int(any_part.name.rpartition("-")[2]))
    if missing := [part.name for part in parts if not part.exists()]:
        print(f"The kit's data lacks {', '.join(missing)}")
        return Kit(modules)
    data = _extracted(parts, folder / "data")
    return Kit(modules, data / "bdd-mini", data / "weights")


def _extracted(parts: list[Path], destination: Path) -> Path:
    if destination.exists():
        return destination
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        with Path(scratch, "whole.zip").open("w+b") as whole:
            for part in parts:
                with part.open("rb") as stream:
                    shutil.copyfileobj(stream, whole)
            try:
                zipfile.ZipFile(whole).extractall(Path(scratch, "content"))
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                names = ", ".join(part.name for part in parts)
                raise ValueError(f"the kit is damaged ({error}): copy {names} again") from error
        Path(scratch, "content").rename(destination)
    return destination
