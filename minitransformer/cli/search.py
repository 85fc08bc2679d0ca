"""The flags of the commands that run beam search."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from minitransformer.cli.flags import ModelFlags
from minitransformer.config import Device, Kernels

__all__ = ["Search"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Search:
    """How to search, and where.

    Parameters
    ----------
    beam
        Hypotheses kept for each sentence; 1 is greedy search, and 1000 the most.
    alpha
        The length penalty's exponent; higher favours longer outputs.
    batch_size
        Sentences searched together.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """

    beam: int = 4
    alpha: float = 0.6
    batch_size: int = 128
    device: Device = "auto"
    kernels: Kernels = "fused"
    threads: int | None = None

    def load(self, kind: Any, run: Path, chosen: ModelFlags, n_best: int = 1, **more: Any) -> Any:
        """Open the run as a `kind`, once the search flags have been checked."""
        from minitransformer.tasks.common.trained import check_search

        check_search(self.beam, self.alpha, n_best, self.batch_size)
        more |= asdict(chosen)
        return kind.load(
            run, device=self.device, kernels=self.kernels, threads=self.threads, **more
        )
