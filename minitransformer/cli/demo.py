"""The command `demo`."""

from pathlib import Path

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.config import Device, Kernels

__all__ = ["demo"]


def demo(
    *,
    out: Path | None = None,
    device: Device = "auto",
    kernels: Kernels = "fused",
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Train a small English-German translator on made-up sentences, offline, in about a minute.

    Parameters
    ----------
    out
        The run folder to create; runs/demo, or the next free name like it, if unset.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    """
    from minitransformer.tasks.translation.demo import run_demo

    for line in run_demo(out, device, kernels, chosen.model, chosen.set):
        print(line)
