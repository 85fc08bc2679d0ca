"""A decoder-only model and its vocabulary: a prompt in, its continuation out."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, cast

import numpy as np

from minitransformer import interfaces, nn
from minitransformer.data.running_text import RunningText
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.decoding.next_token import same_when_long
from minitransformer.decoding.sampling import Sampler
from minitransformer.errors import UserError
from minitransformer.interfaces import LanguageModel
from minitransformer.nn.hooks import is_hooked
from minitransformer.nn.overrides import forward_differs, is_all_stock, probe_ids
from minitransformer.pretrained.vocabulary import ForGeneration
from minitransformer.tasks.common.trained import Trained, check_text

__all__ = ["TextGenerator", "check_amounts"]


class TextGenerator(Trained[LanguageModel, interfaces.Tokenizer]):
    """Get one from `train_lm`, or from `TextGenerator.load` with a run or a published model."""

    task_name, stack_count = "generation", 1
    _example = "openai-community/gpt2"
    _own_forward = False  # whether a user's `forward` must be called in place of the stages

    def generate(
        self,
        prompt: str = "",
        max_tokens: int = 100,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """The text that follows `prompt`, without it. Temperature 0 takes the likeliest tokens."""
        how: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        return "".join(self.stream(prompt, max_tokens, seed=seed, **how))

    def stream(
        self,
        prompt: str = "",
        max_tokens: int = 100,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The same text, in pieces as they are made."""
        check_text(prompt)
        check_amounts(max_tokens, seed)
        sampler, ids = Sampler(temperature, top_k, top_p), self.running_text.prompt(prompt)
        self._warn_lost([prompt])
        tokens = islice(self.tokens(ids, sampler, np.random.default_rng(seed)), max_tokens)
        # Our own vocabularies drop a prompt's last space, and the next word brings one.
        dropped = prompt.endswith(" ") and not self.running_text.text(ids).endswith(" ")
        pieces = enumerate(self._pieces(ids, tokens))
        return (piece.removeprefix(" ") if dropped and i == 0 else piece for i, piece in pieces)

    @cached_property
    def running_text(self) -> RunningText | ForGeneration:
        if isinstance(self.tokenizer, Tokenizer):
            return RunningText(self.tokenizer)
        return cast(ForGeneration, self.tokenizer)

    def tokens(
        self, ids: list[int], sampler: Sampler, rng: np.random.Generator, cached: bool = False
    ) -> Iterator[int]:
        """The ids that follow. With `cached`, the caller knows that its hooks suit a KV cache."""
        room, cache = self.model.config.max_length - 1, nn.KVCache()
        if len(ids) > room:
            self._say(f"Warning: the prompt has {len(ids):,} subwords, but the model sees {room}.")
            ids = self._end_of(ids, room)
        while True:
            logits = self._next(ids[cache.length :], cache if cached or self._use_cache else None)
            if not np.isfinite(logits).all():
                raise UserError("The model's outputs are not finite: its weights are unusable.")
            logits[self.running_text.never] = -np.inf
            if rules := getattr(self.running_text, "rules", None):  # a published model's own
                rules.apply(logits, ids)
            if (
                logits.max() == -np.inf
                or (token := sampler.draw(logits, rng)) in self.running_text.stops
            ):
                return
            yield token
            ids = [*ids, token]
            if len(ids) > room:  # every position shifts, so the cache is made again from half
                ids, cache = self._end_of(ids, room // 2), nn.KVCache()

    def _end_of(self, ids: list[int], count: int) -> list[int]:
        opening = self.running_text.opening if count > len(self.running_text.opening) else ()
        return [*opening, *ids[-max(count - len(opening), 1) :]]

    def _next(self, ids: list[int], cache: nn.KVCache | None) -> np.ndarray:
        with self._one_text():
            if self._own_forward:
                return self.model(np.array([ids])).numpy()[0, -1]
            last = self.model.decode(np.array([ids]), cache)[:, -1:]
            return self.model.logits(last).numpy()[0, 0]

    def _cache_is_sound(self) -> bool:
        model, probe = self.model, np.array([probe_ids(self.model.config)])
        self._own_forward = forward_differs(model, probe, lambda x: model.logits(model.decode(x)))
        if self._own_forward or is_hooked(model):
            return False
        if not is_all_stock(model) and not same_when_long(model.config, model.decode):
            return False
        cache = nn.KVCache()
        self._next([0], cache)
        return bool(np.allclose(self._next([1], cache), self._next([0, 1], None), 1e-3, 1e-3))

    def _pieces(self, before: list[int], tokens: Iterator[int]) -> Iterator[str]:
        """Spacing depends on the tokens `before`. They, and each piece, are whole characters."""
        waiting: list[int] = []

        def added() -> str:
            old, new = self.running_text.text(before), self.running_text.text(before + waiting)
            # One stray byte makes LLaMA's decoder give up on the bytes before it too.
            return new[len(old) :] if new.startswith(old) else self.running_text.text(waiting)

        for token in tokens:
            waiting.append(token)
            if (piece := added()) and not piece.endswith("\ufffd"):
                yield piece
                before, waiting = waiting, []
        if piece := added():
            yield piece


def check_amounts(max_tokens: int, seed: int | None) -> None:
    if not isinstance(max_tokens, Integral) or not 1 <= max_tokens <= 10**9:
        raise UserError(f"--max-tokens must be from 1 to a billion, not {max_tokens}.")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise UserError(f"--seed must be a whole number from 0 up, not {seed}.")
