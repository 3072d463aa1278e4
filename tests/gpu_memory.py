"""A GPU's memory on a CPU: a pass of the student takes a fixed amount for each pixel that it is given."""

import torch

from daod.methods import Method

GIB = 2**30


def install(monkeypatch, pixels_that_fit):
    """Returns the passes so far, each as its stage's name and the shape of its images."""
    passes = []
    peaks = [0]
    forward = Method.forward

    def limited_forward(self, inputs):
        losses = forward(self, inputs)  # so that a failed pass has moved the statistics
        images = torch.cat([batch.images for batch in inputs.batches.values()])
        passes.append((inputs.stage.name, images.shape))
        peaks.append(images[:, 0].numel() / pixels_that_fit * GIB)
        if peaks[-1] > GIB:
            raise torch.OutOfMemoryError
        return losses

    monkeypatch.setattr(Method, "forward", limited_forward)
    monkeypatch.setattr("daod.engine.memory.has_memory_limit", lambda device: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (GIB, GIB))
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: max(peaks, default=0))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", peaks.clear)
    return passes
