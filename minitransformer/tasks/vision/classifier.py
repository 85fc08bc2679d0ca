"""A published ViT with its way of preparing pictures: a picture in, labels out."""

import os
from typing import Any, Self, cast

import numpy as np

from minitransformer import backend, ops
from minitransformer.autograd import no_grad
from minitransformer.config import Config, Device, Kernels
from minitransformer.hardware.devices import pick_device
from minitransformer.models import ViT
from minitransformer.pretrained import open_published
from minitransformer.pretrained.pictures import Pictures
from minitransformer.progress import Progress
from minitransformer.tasks.common.guesses import Guess, best_guesses, check_top

__all__ = ["ImageClassifier"]


class ImageClassifier:
    """Get one from `ImageClassifier.load`. `model` is the `ViT`, and `labels` names its classes."""

    def __init__(self, model: ViT, pictures: Pictures, *, kernels: str = "fused") -> None:
        self.model, self.labels = model, pictures.labels
        self._pictures, self._kernels = pictures, kernels

    @classmethod
    def load(
        cls, name: str | os.PathLike[str], *, device: Device = "auto", kernels: Kernels = "fused"
    ) -> Self:
        """Open a published ViT, by its Hugging Face name or from a folder."""
        Config(device=device, kernels=kernels)  # which checks them
        model, pictures = open_published(name, "classification")
        where, kind = pick_device(device, kernels, Progress().say)
        return cls(cast(ViT, model).to(where), cast(Pictures, pictures), kernels=kind)

    def classify(self, picture: Any, top: int = 5) -> list[Guess]:
        """The likeliest labels of a file or a PIL image, with their probabilities."""
        check_top(top)
        with no_grad(), backend.use_kernels(self._kernels):
            logits = self.model(self._pictures.pixels(picture)[None])
            if self._pictures.exclusive:
                p = ops.softmax(logits).numpy()[0]
            else:
                p = np.exp(-np.logaddexp(0, -logits.numpy()[0]))  # a sigmoid that cannot overflow
        return best_guesses(p, top, self.labels.__getitem__)
