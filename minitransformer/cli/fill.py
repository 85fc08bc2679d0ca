"""The command `fill`."""

from dataclasses import asdict
from pathlib import Path

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags, Text
from minitransformer.cli.output import as_cell
from minitransformer.config import Device, Kernels

__all__ = ["fill"]


def fill(
    run: Path,
    text: Text,
    /,
    *,
    top: int = 5,
    device: Device = "auto",
    kernels: Kernels = "fused",
    threads: int | None = None,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Guess the blanks in a text. Each line has a blank's number, a probability and a subword.

    Parameters
    ----------
    run
        A folder made by train-lm --kind bert, or a published model: google-bert/bert-base-uncased.
    text
        With [MASK] for each blank.
    top
        Guesses for each blank.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """
    from minitransformer.tasks.common.guesses import check_top
    from minitransformer.tasks.language.filler import MaskFiller, check_blanks

    check_blanks(text)
    check_top(top)
    filler = MaskFiller.load(run, device=device, kernels=kernels, threads=threads, **asdict(chosen))
    for number, guesses in enumerate(filler.fill(text, top), 1):
        for word, probability in guesses:
            print(f"{number}\t{probability:.4f}\t{as_cell(word)}")
