"""The command `classify`."""

import os
from pathlib import Path

from minitransformer.cli.output import as_cell
from minitransformer.config import Device, Kernels

__all__ = ["classify"]


def classify(
    published: Path,
    picture: Path,
    /,
    *,
    top: int = 5,
    device: Device = "auto",
    kernels: Kernels = "fused",
) -> None:
    """Say what a picture shows. Each line has a probability and a label.

    Parameters
    ----------
    published
        A published ViT, such as google/vit-base-patch16-224.
    picture
        A JPEG, a PNG or the like.
    top
        How many labels.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    """
    from minitransformer.tasks.common.guesses import check_top
    from minitransformer.tasks.vision.classifier import ImageClassifier

    check_top(top)
    os.stat(os.path.expanduser(picture))  # a wrong name should not wait for a download
    classifier = ImageClassifier.load(published, device=device, kernels=kernels)
    for label, probability in classifier.classify(picture, top):
        print(f"{probability:.4f}\t{as_cell(label)}")
