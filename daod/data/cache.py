"""Tensors on disk that are dear to compute, shared by the runs of one user."""

import contextlib
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

logger = logging.getLogger(__name__)

_WRITES_BETWEEN_TRIMS = 0.02  # as a share of the limit
_SPARED_BYTES = 2**31  # of the disk, so that the cache leaves room for checkpoints


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daod")


def content_key(*parts: object) -> str:
    """A name for these tensors' contents and these other values' `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(repr((part.dtype, part.shape)).encode())
            digest.update(part.cpu().flatten().view(torch.uint8).numpy().data if part.numel() else b"")
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:32]


class TensorCache:
    """Named tensors under a key. Several processes may share a folder, and any may be killed.

    Args:
        limit: in bytes. Beyond it the entries that were used longest ago are deleted.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder = folder
        self.limit = limit
        self._room = 0.0  # the bytes that this process may write before it measures the folder again
        self._has_warned = False

    @staticmethod
    def from_config(cfg: CfgNode) -> "TensorCache":
        return TensorCache(cache_folder() / "features", cfg.DATALOADER.CACHE_GIB * 2**30)

    def get(self, key: str) -> dict[str, Tensor] | None:
        """None if the entry is absent, or was cut short by a power failure."""
        try:
            tensors = safetensors.torch.load((self.folder / key).read_bytes())
        except (OSError, safetensors.SafetensorError):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)
        return tensors

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        """A cache that cannot be written costs time, and nothing else."""
        content = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
        if len(content) > self.limit:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds parts of users' images
            if len(content) > self._room:
                self._room = max(_WRITES_BETWEEN_TRIMS * self.limit, len(content))
                self._trim(self.limit - self._room)
            self._room -= len(content)
            with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix="partial") as scratch:
                partial = Path(scratch, key)
                partial.write_bytes(content)
                partial.replace(self.folder / key)
        except OSError as error:
            if not self._has_warned:
                logger.warning("Cannot cache in %s (%s); set XDG_CACHE_HOME", self.folder, error.strerror)
            self._has_warned = True

    def _trim(self, size: float) -> None:
        entries = []
        for file in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another process may be trimming too
                status = file.stat()
                entries.append((status.st_mtime_ns, status.st_size, file))
        used = sum(own_size for _, own_size, _ in entries)
        size = min(size, used + shutil.disk_usage(self.folder).free - _SPARED_BYTES - self._room)
        for _, own_size, file in sorted(entries, reverse=True):
            size -= own_size
            if size < 0:
                file.unlink(missing_ok=True)


class FeatureCache:
    """Remembers a frozen backbone's map of each input, in 8 bits, by the input's and the weights' content.

    A map comes back rounded also when it has just been computed, so no result depends on what was cached.

    Args:
        backbone: its `repr` must tell all that matters beside its weights.
    """

    def __init__(self, store: TensorCache, backbone: nn.Module) -> None:
        self.store = store
        self.backbone_key = content_key(repr(backbone), *backbone.state_dict().values())

    def __call__(self, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute(images)`, which maps [B, 3, H, W] to [B, C, h, w], both channels-last."""
        keys = [content_key(self.backbone_key, image.permute(1, 2, 0)) for image in images]
        maps = []
        for row, key in enumerate(keys):
            entry = self.store.get(key)
            if entry is None:
                entry = _quantised(compute(images[row : row + 1])[0].permute(1, 2, 0))
                self.store.put(key, entry)
            levels, low, step = (entry[name].to(images.dtype) for name in ("levels", "low", "step"))
            maps.append(torch.addcmul(low, levels, step))
        return torch.stack(maps).permute(0, 3, 1, 2)


def _quantised(cells: Tensor) -> dict[str, Tensor]:
    """For cells [h, w, C]. Each channel has its own range, since a few are far larger than the rest."""
    cells = cells.float()
    low = cells.amin((0, 1))
    step = (cells.amax((0, 1)) - low).clamp(min=1e-3) / 255
    return {"levels": torch.addcmul(0.5 - low / step, cells, 1 / step).byte(), "low": low, "step": step}
