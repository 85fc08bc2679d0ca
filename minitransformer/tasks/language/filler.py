"""An encoder-only model and its vocabulary: a text with blanks in, guesses out."""

from functools import cached_property
from typing import cast

import numpy as np

from minitransformer import interfaces, ops
from minitransformer.data.running_text import MASK, RunningText
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.decoding.attention_maps import encoder_weights
from minitransformer.errors import UserError
from minitransformer.interfaces import MaskedModel
from minitransformer.nn.overrides import forward_differs
from minitransformer.pretrained.vocabulary import ForFilling
from minitransformer.tasks.common.guesses import Guess, best_guesses, check_top
from minitransformer.tasks.common.trained import Trained, check_text

__all__ = ["MaskFiller", "check_blanks"]


class MaskFiller(Trained[MaskedModel, interfaces.Tokenizer]):
    """Get one from `train_lm(kind="bert")`, or from `MaskFiller.load`."""

    task_name, stack_count = "filling", 1
    _example = "google-bert/bert-base-uncased"

    def fill(self, text: str, top: int = 5) -> list[list[Guess]]:
        """For each [MASK] in `text`, its `top` likeliest subwords with their probabilities."""
        check_blanks(text)
        check_top(top)
        if self.running_text.mask is None:
            raise UserError(f"This vocabulary has no {MASK}. Train with train-lm --kind bert.")
        ids = self._ids(text)
        with self._one_text():
            blanks = 0, np.flatnonzero(ids == self.running_text.mask)
            model = self.model
            if forward_differs(model, ids[None], lambda x: model.logits(model.encode(x))):
                logits = model(ids[None])[blanks]
            else:
                logits = model.logits(model.encode(ids[None])[blanks])
            p = ops.softmax(logits).numpy()
        p[:, self.running_text.never] = 0
        words, places = self._words  # "." is two subwords, with a space before it and without
        return [best_guesses(np.bincount(places, row), top, words.__getitem__) for row in p]

    def attention(self, text: str) -> tuple[list[str], np.ndarray]:
        """The subwords, and every head's weights as (layers, heads, queries, keys)."""
        ids = self._ids(text)
        with self._one_text():
            weights = encoder_weights(lambda: self.model.encode(ids[None]), len(ids))
        return [self.running_text.word(i) for i in ids], weights

    @cached_property
    def running_text(self) -> RunningText | ForFilling:
        if isinstance(self.tokenizer, Tokenizer):
            return RunningText(self.tokenizer)
        return cast(ForFilling, self.tokenizer)

    @cached_property
    def _words(self) -> tuple[list[str], list[int]]:
        """The distinct spellings, and the place of each token's among them."""
        places: dict[str, int] = {}
        spelt = map(self.running_text.word, range(len(self.tokenizer)))
        found = [places.setdefault(word, len(places)) for word in spelt]
        return list(places), found

    def _ids(self, text: str) -> np.ndarray:
        check_text(text)
        self._warn_lost([text.replace(MASK, " ")])
        ids, most = self.running_text.with_blanks(text), self.model.config.max_length
        if len(ids) > most:
            raise UserError(f"The text has {len(ids):,} subwords, but the model reads {most}.")
        return np.array(ids)


def check_blanks(text: str) -> None:
    check_text(text)
    if MASK not in text:
        raise UserError(f"The text has no blank. Write {MASK} in place of a word.")
