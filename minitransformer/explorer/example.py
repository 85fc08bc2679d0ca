"""One sentence, the model's answer to it, and what each layer did on the way."""

import numpy as np

from minitransformer.backend import use_kernels
from minitransformer.data.running_text import MASK
from minitransformer.data.text import is_blank
from minitransformer.errors import UserError
from minitransformer.explorer.blocks import Layout
from minitransformer.explorer.passes import ForwardPass
from minitransformer.explorer.subjects import Subject
from minitransformer.tasks.common.line_warnings import spelled_out
from minitransformer.tasks.common.trained import check_text

__all__ = ["MOST_CHARACTERS", "Example", "check_texts"]

MOST_CHARACTERS, _MOST_SUBWORDS = 500, 160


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
        self.target = "" if is_blank(target) else target.rstrip()
        self.ids = subject.read(self.sentence)
        given = subject.given(self.sentence, self.target) if self.target else None
        self._check_lengths(given or [])
        self.answer = subject.answer(self.ids)
        self.pair = subject.pair(self.ids, self.answer if given is None else given)

        forward = ForwardPass(subject, self.pair)
        self.seen, self.log_p, self.attention = forward.seen, forward.log_p, forward.attention
        sides, self.attention_sides = forward.sides()
        self.layout = Layout(subject.modules, self.seen.history, sides)

    def log_probabilities(self) -> np.ndarray:  # (T, V)
        """The same as `log_p`, but under any intervention that is now in force."""
        return self.subject.log_probabilities(self.pair)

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
            notes.append(f"The model cannot read what it has never seen: {spelled_out(lost)}")
        if self.pair.source and self.answer[-1] != self.pair.source[-1]:
            notes.append("The model's translation was cut at its length limit.")
        if subject.task == "filling" and not self.answer:
            notes.append(f"The text has no blank. Write {MASK} in place of a word.")
        return notes

    def _check_lengths(self, given: list[int]) -> None:
        most = min(_MOST_SUBWORDS, self.subject.model.config.max_length - 1)  # and an end mark
        lengths = {"sentence": len(self.ids), "target": len(given) - 1}
        if self.subject.task != "translation":
            lengths = {"text": len(self.ids) + len(given) * (self.subject.task == "generation")}
        for name, length in lengths.items():
            if length > most:
                raise UserError(f"The {name} has {length} subwords, but explore takes {most}.")
        if not self.ids:
            raise UserError("The model's vocabulary reads nothing in this sentence.")
