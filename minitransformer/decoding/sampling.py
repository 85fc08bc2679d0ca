"""Drawing the next token. Beam search seeks the likeliest text, which for open prompts is dull."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from minitransformer.errors import UserError

__all__ = ["Sampler"]


@dataclass(frozen=True)
class Sampler:
    """Temperature comes first, then top-k, then top-p."""

    temperature: float = 1.0  # below 1 the likely tokens gain; at 0 the likeliest always wins
    top_k: int | None = None  # keep this many tokens
    top_p: float = 1.0  # keep the fewest tokens that hold this much probability

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"--temperature must be 0 or more, not {self.temperature}.")
        if self.top_k is not None and not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise UserError(f"--top-k must be a whole number from 1 up, not {self.top_k}.")
        if not 0 < self.top_p <= 1:
            raise UserError(f"--top-p must be above 0 and at most 1, not {self.top_p}.")

    def draw(self, logits: np.ndarray, rng: np.random.Generator) -> int:
        """One token, from logits (V,) that are -inf where a token is not allowed."""
        if self.temperature == 0:
            return int(logits.argmax())
        with np.errstate(over="ignore"):  # a tiny temperature sends the others to -inf
            p = np.exp((logits - logits.max()).astype(np.float64) / self.temperature)
        tokens = np.arange(len(p))
        if self.top_k or self.top_p < 1:
            tokens = np.argsort(-p)[: self.top_k]  # likeliest first
            before = p[tokens].cumsum() - p[tokens]
            tokens = tokens[before < self.top_p * p[tokens].sum()]
        return int(rng.choice(tokens, p=p[tokens] / p[tokens].sum()))
