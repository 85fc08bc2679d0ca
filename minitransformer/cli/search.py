"""The flags of the commands that run beam search."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags
from minitransformer.config import Device, Kernels
from minitransformer.errors import UserError

__all__ = ["Ensemble", "Search", "flags_for"]

_ENSEMBLE = "More runs with the same vocabulary. The search averages all their probabilities."
Ensemble = Annotated[list[Path] | None, Parameter(consume_multiple=True, help=_ENSEMBLE)]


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

    def load(
        self, kind: Any, run: Path | str, chosen: ModelFlags, n_best: int = 1, **more: Any
    ) -> Any:
        """Open the run as a `kind`, once the search flags have been checked."""
        from minitransformer.tasks.common.trained import check_search

        check_search(self.beam, self.alpha, n_best, self.batch_size)
        more |= asdict(chosen)
        return kind.load(
            run, device=self.device, kernels=self.kernels, threads=self.threads, **more
        )

    def load_translator(
        self,
        run: Path,
        ensemble: list[Path] | None,
        chosen: ModelFlags,
        n_best: int = 1,
        **more: Any,
    ) -> Any:
        from minitransformer.tasks.translation.translator import Translator

        if not ensemble:
            return self.load(Translator, run, chosen, n_best, **more)
        if more["shortlist"] or more["precision"] not in ("auto", "float32"):
            given = "--shortlist" if more["shortlist"] else f"--precision {more['precision']}"
            raise UserError(f"An ensemble scores every token in float32, so leave {given} out.")
        return Translator.ensemble(
            self.load(Translator, each, flags_for(each, [chosen]), n_best, **more)
            for each in (run, *ensemble)
        )


def flags_for(run: Path | str, choices: Sequence[ModelFlags]) -> ModelFlags:
    """Among several runs, --model is for those that one of the user's own models made."""
    from minitransformer.pretrained import is_published
    from minitransformer.runs.folder import RunFolder
    from minitransformer.tasks.common.building import Maker, stock_name

    makers = {chosen: Maker.of(chosen.model) for chosen in choices}  # a mistyped one fails here
    if is_published(run) or stock_name(folder := RunFolder(run), "translation"):
        return STOCK_MODEL
    named = [c for c in choices if makers[c].has_name_of(folder.read_config())]
    typed = [c for c in named if makers[c].typed == folder.model_option()]
    return [*typed, *named, STOCK_MODEL][0]
