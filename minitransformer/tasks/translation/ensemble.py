"""Several translators that search as one."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from minitransformer.backend import device_of
from minitransformer.decoding.beam import Hypothesis, Step, beam_search
from minitransformer.decoding.ensemble import averaged
from minitransformer.errors import UserError
from minitransformer.pretrained.for_translation import ForTranslation
from minitransformer.tasks.translation.lengths import length_limits
from minitransformer.tasks.translation.translator import Translator

__all__ = ["Ensemble"]


class Ensemble(Translator):
    """At each step, the next token's probability is the mean of the members'."""

    def __init__(self, members: Sequence[Translator], kernels: str, threads: int | None) -> None:
        if any(isinstance(member, Ensemble) for member in members):
            raise UserError("An ensemble cannot hold another. List all their .members instead.")
        for number, member in enumerate(members[1:], 2):
            name, first = member.run_folder or f"member {number}", members[0].run_folder
            if _vocabulary_of(member) != _vocabulary_of(members[0]):
                raise UserError(
                    f"An ensemble needs one vocabulary, but {name} has another than "
                    f"{first or 'the first'}. Train them on the same data, with the same "
                    "--vocab-size and a --valid file, so that no seed decides what is held out."
                )
            if (
                len(
                    prefixes := {getattr(m.tokenizer, "prefix", None) for m in (members[0], member)}
                )
                > 1
            ):
                shown = " and ".join(sorted(repr(prefix or "") for prefix in prefixes))
                raise UserError(
                    f"An ensemble's members need one prefix, but have {shown}. --to chooses it."
                )
        if len({device_of(member.model.parameters()[0].data) for member in members}) > 1:
            raise UserError("An ensemble's members must be on the same device.")
        narrowest = min(members, key=lambda member: member.model.config.max_length)
        super().__init__(narrowest.model, narrowest.tokenizer, kernels=kernels, threads=threads)
        self.members = list(members)

    def search_ids(
        self, sources: list[list[int]], beam: int, alpha: float, n: int, batch_size: int
    ) -> list[list[Hypothesis]]:
        makers = [member.step_maker() for member in self.members]
        ids, blank = self._vocabulary.specials, self._vocabulary.blank_ids

        def search(rows: list[int]) -> list[list[Hypothesis]]:
            batch = [sources[i] for i in rows]
            step: Step = averaged([make(batch) for make in makers], ids, blank)
            limits = length_limits(batch, self.model.config.max_length)
            return beam_search(step, limits, ids.end, beam, alpha, n)

        return self._in_batches(search, [len(source) for source in sources], beam, batch_size)

    def score_ids(self, pairs: list[tuple[list[int], list[int]]]) -> list[np.ndarray]:
        each = zip(*(member.score_ids(pairs) for member in self.members), strict=True)
        return [np.logaddexp.reduce(log_p) - np.log(len(self.members)) for log_p in each]

    def attention(self, sentence: str) -> NoReturn:
        raise UserError("An ensemble has no attention of its own. Ask one of its .members.")

    def save(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UserError("A run holds one model. Save each of the ensemble's .members.")

    def _runs(self) -> list[Any]:
        return [member.run_folder for member in self.members]

    @property
    def _searches_as_stock(self) -> bool:
        return all(member._searches_as_stock for member in self.members)


def _vocabulary_of(member: Translator) -> tuple:
    """Two SentencePiece files can differ in bytes, and mean the same."""
    tokenizer = member.tokenizer
    marks = tokenizer.specials if isinstance(tokenizer, ForTranslation) else ()
    return tokenizer.pieces(range(4, len(tokenizer))), marks
