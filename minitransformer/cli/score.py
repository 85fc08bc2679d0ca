"""The command `score`."""

from dataclasses import asdict
from pathlib import Path

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.cli.output import as_cell
from minitransformer.cli.references import Files, Layout, line_warnings
from minitransformer.config import Device, Kernels
from minitransformer.progress import Meter, Progress

__all__ = ["score"]

_LAYOUT = Layout()
_CHUNK = 4096  # pairs; enough to batch by length well


def score(
    run: Path,
    /,
    *,
    test: Files,
    per_token: bool = False,
    to: str | None = None,
    layout: Layout = _LAYOUT,
    device: Device = "auto",
    kernels: Kernels = "fused",
    threads: int | None = None,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Print the log-probability that the model gives each pair's target, one a line.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published translator such as google-t5/t5-small.
    test
        The source file and the target file, or one file of pairs: a table, .xlsx, TMX or JSON.
    per_token
        Print a line for each subword: its pair's number, its log-probability and the subword.
    to
        For a published model that writes several languages, which; T5's default is de.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """
    from minitransformer.tasks.translation.translator import Translator

    sources, targets = layout.read(test)
    translator = Translator.load(
        run, device=device, kernels=kernels, threads=threads, to=to, **asdict(chosen)
    )
    translator.line_warnings = warnings = line_warnings(test)
    translator.meter = Meter(Progress().say, len(sources))
    for at in range(0, len(sources), _CHUNK):
        pairs = sources[at : at + _CHUNK], targets[at : at + _CHUNK]
        if per_token:
            for number, tokens in enumerate(translator.score_tokens(*pairs), at + 1):
                print("\n".join(f"{number}\t{log_p:.6f}\t{as_cell(t)}" for t, log_p in tokens))
        else:
            print("\n".join(f"{log_p:.6f}" for log_p in translator.score(*pairs)))
    warnings.sum_up()
