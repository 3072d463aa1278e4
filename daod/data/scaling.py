"""How much Detectron2 resizes images."""

import numpy as np

NATIVE = 0  # as a short side: Detectron2 then leaves each image at its own size


def scales(sizes: np.ndarray, short: int, long: int) -> np.ndarray:
    """[I]: the factors by which Detectron2 resizes images of `sizes` [I, 2]."""
    if short == NATIVE:
        return np.ones(len(sizes))
    return np.minimum(short / sizes.min(1), long / sizes.max(1))
