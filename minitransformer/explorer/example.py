"""One sentence, the model's answer to it, and what each layer did on the way."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from minitransformer import ops
from minitransformer.autograd import no_grad
from minitransformer.autograd.modes import switched
from minitransformer.backend import use_kernels
from minitransformer.data.running_text import MASK
from minitransformer.data.text import is_blank
from minitransformer.errors import UserError
from minitransformer.explorer.blocks import Layout
from minitransformer.explorer.subjects import Subject
from minitransformer.nn import Module
from minitransformer.nn.attention_weights import calling_layer
from minitransformer.nn.hooks import Recording, record
from minitransformer.ops.attention_function import Observed, weights_observer
from minitransformer.tasks.common.line_warnings import spelled_out
from minitransformer.tasks.common.trained import check_text

__all__ = ["MOST_CHARACTERS", "AttentionCall", "Example", "check_texts"]

MOST_CHARACTERS, _MOST_SUBWORDS = 500, 160


class AttentionCall(NamedTuple):
    layer: str  # the name of the layer that called `ops.attention`
    time: int  # how many layers had returned before it
    observed: Observed


def check_texts(sentence: str, target: str) -> None:
    """What can be refused without the model."""
    for name, text in ("sentence", sentence), ("target", target):
        check_text(text)
        if len(text) > MOST_CHARACTERS:
            raise UserError(
                f"The {name} has {len(text):,} characters, but explore takes {MOST_CHARACTERS}."
            )
    if is_blank(sentence):
        raise UserError("The sentence is blank.")


class Example:
    """Like every view, it runs the textbook ops, which are the ones that a learner reads."""

    @use_kernels("plain")
    def __init__(self, subject: Subject, sentence: str, target: str = "") -> None:
        check_texts(sentence, target)
        self.subject, self.sentence = subject, sentence.strip()
        self.target = "" if is_blank(target) else target.strip()
        self.ids = subject.read(self.sentence)
        given = subject.given(self.sentence, self.target) if self.target else None
        self._check_lengths(given or [])
        self.answer = subject.answer(self.ids)
        self.pair = subject.pair(self.ids, self.answer if given is None else given)

        model = subject.model
        self.modules = model.named_modules() if isinstance(model, Module) else {}
        self._names = {id(layer): name for name, layer in self.modules.items()}
        self.attention: list[AttentionCall] = []

        def keep(observed: Observed) -> None:
            self.attention.append(AttentionCall(self.running_layer(), len(seen.history), observed))

        with no_grad(), self.recorded() as seen, switched(weights_observer, keep):
            self.log_p = self.log_probabilities()  # (T, V)
        self.seen = seen
        self.layout = Layout(self.modules, seen, self.pair, subject.batch(self.pair))

    def recorded(self) -> AbstractContextManager[Recording]:
        """`mt.record`, unless the model is no `Module` and so has no layers that we know of."""
        return record(self.subject.model) if self.modules else nullcontext(Recording([]))

    def running_layer(self) -> str:
        return self._names.get(id(calling_layer()), "")

    def log_probabilities(self) -> np.ndarray:  # (T, V)
        """Of every token at every position, under any intervention that is in force."""
        with no_grad():
            return ops.log_softmax(self.subject.logits(self.pair)).numpy()[0]

    def of_labels(self, log_p: np.ndarray) -> np.ndarray:  # (T, V) -> (T,)
        return log_p[np.arange(len(log_p)), self.pair.labels]

    def total(self, log_p: np.ndarray) -> float:
        """log P of the whole answer."""
        return float(self.of_labels(log_p)[self.pair.scored].sum(dtype=np.float64))

    def notes(self) -> list[str]:
        """What the reader should know before trusting the page."""
        subject, notes = self.subject, []
        text = f"{self.sentence} {self.target}"
        text = text.replace(MASK, " ") if subject.task == "filling" else text
        if lost := subject.vocabulary.lost_characters([text]):
            notes.append(f"The model has never seen {spelled_out(lost)}, so it cannot read that.")
        if self.pair.source and self.answer[-1] != self.pair.source[-1]:
            notes.append("The translation was cut at its length limit, before it had ended.")
        if subject.task == "filling" and not self.answer:
            notes.append(f"The text has no blank. Write {MASK} in place of a word.")
        return notes

    def _check_lengths(self, given: list[int]) -> None:
        # Two places are kept free: for the end mark, and for `Translation.batch`.
        most = min(_MOST_SUBWORDS, self.subject.model.config.max_length - 2)
        lengths = {"sentence": len(self.ids), "target": len(given) - 1}
        if self.subject.task != "translation":
            lengths = {"text": len(self.ids) + len(given) * (self.subject.task == "generation")}
        for name, length in lengths.items():
            if length > most:
                raise UserError(f"The {name} has {length} subwords, but explore takes {most}.")
        if not self.ids:
            raise UserError("The model's vocabulary reads nothing in this sentence.")
