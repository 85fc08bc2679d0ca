"""A trained model and its vocabulary: text in, text out."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from minitransformer import nn
from minitransformer.backend import device_of, first_use
from minitransformer.backend.devices import pick_device, pick_plan
from minitransformer.config import Config, Device, Kernels, Precision
from minitransformer.data.batching import pad
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.decoding import Hypothesis, beam_search
from minitransformer.errors import UserError
from minitransformer.progress import Progress
from minitransformer.scoring import Scores, check_tokenize, score
from minitransformer.tasks.building import ModelMaker
from minitransformer.tasks.next_token import NextToken
from minitransformer.tasks.preparation import shorten
from minitransformer.tasks.published import is_published
from minitransformer.tasks.settings import stored_config
from minitransformer.tasks.trained import Trained, check_search
from minitransformer.training.run_folder import RunFolder

__all__ = ["AttentionMaps", "Scored", "Translator"]

_EXTRA_LENGTH = 50  # the paper lets an output be this much longer than its input


class Scored(NamedTuple):
    text: str
    score: float  # log P over the length penalty


class AttentionMaps(NamedTuple):
    """The weights of every head. Each array is (layers, heads, queries, keys)."""

    source: list[str]  # subwords, ending in EOS
    target: list[str]  # the subword that each decoder position predicts
    encoder: np.ndarray
    decoder: np.ndarray
    cross: np.ndarray


class Translator(Trained):
    """Get one from `train` or `Translator.load`, or wrap a model that you trained yourself."""

    _task, _example = "translation", "google-t5/t5-small"
    _suits_card = True  # until a layer turns out to need the search on the host

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        device: Device = "auto",
        kernels: Kernels = "fused",
        threads: int | None = None,
        model: ModelMaker | None = None,
        to: str | None = None,
        precision: Precision = "auto",
    ) -> Self:
        """Open a run folder, with the `model=` it was trained with, or T5, which is told `to`.

        On a GPU, "auto" translates in 16 bits, unless the run was trained with "float32".
        """
        Config(device=device, kernels=kernels, threads=threads, precision=precision)  # checks them
        (network, tokenizer), say = cls._read(run, model), Progress().say
        where, kind = pick_device(device, kernels, say)
        if where == "cpu" and precision not in ("auto", "float32"):
            raise UserError(f"--precision {precision} needs a GPU. The CPU translates in float32.")
        trained_with = Config() if is_published(run) else stored_config(RunFolder(run))
        shape = network.config if is_published(run) else trained_with
        if precision == "auto" and trained_with.precision == "float32":
            precision = "float32"
        head, graphs = shape.d_k or shape.d_model // shape.heads, trained_with.graphs
        plan = pick_plan(where, kind, precision, graphs, head, say, insist=kind == kernels)
        translator = cls(network.to(where), tokenizer, kernels=kind, threads=threads)
        translator._plan = plan
        if to is not None:
            if isinstance(translator.tokenizer, Tokenizer):
                raise UserError("--to is for T5. A run translates into the language it learned.")
            translator.tokenizer.choose(to)
        return translator

    def translate(
        self, sentences: Iterable[str], beam: int = 4, alpha: float = 0.6, batch_size: int = 128
    ) -> list[str]:
        """One translation for each sentence. Only a blank sentence gets a blank one."""
        return [found[0].text for found in self.n_best(sentences, 1, beam, alpha, batch_size)]

    def n_best(
        self,
        sentences: Iterable[str],
        n: int = 4,
        beam: int = 4,
        alpha: float = 0.6,
        batch_size: int = 128,
    ) -> list[list[Scored]]:
        """The `n` best translations of each sentence, with their scores, best first."""
        check_search(beam, alpha, n, batch_size)
        return [
            [Scored(self._text(h), h.score) for h in hypotheses] or [Scored("", 0.0)]
            for hypotheses in self._search(self._encode(sentences), beam, alpha, n, batch_size)
        ]

    def evaluate(
        self,
        sources: Sequence[str],
        references: Sequence[str],
        beam: int = 4,
        alpha: float = 0.6,
        batch_size: int = 128,
        *,
        tokenize: str | None = None,
        lowercase: bool = False,
    ) -> Scores:
        """Translate `sources`, and score them with sacrebleu's BLEU and chrF."""
        if len(sources) != len(references):
            raise UserError(
                f"{len(sources)} sources cannot pair with {len(references)} references."
            )
        if tokenize is not None:
            check_tokenize(tokenize)
        outputs = self.translate(sources, beam, alpha, batch_size)
        return score(outputs, references, tokenize=tokenize, lowercase=lowercase)

    def attention(self, sentence: str) -> AttentionMaps:
        """Translate one sentence, and return where every head looked."""
        (source,) = self._encode([sentence])
        if not source:
            raise UserError("The sentence is blank, so there is nothing to attend to.")
        output = self._search([source], beam=4, alpha=0.6, n=1, batch_size=1)[0][0].tokens
        start, end, _ = self.tokenizer._specials
        ids, lengths = pad([source], end)
        with self._one_text(), nn.record_attention() as weights:
            memory = self.model.encode(ids, lengths)
            self.model.decode(np.array([[start, *output[:-1]]]), memory, lengths)

        def stack(layers: list[Any], name: str) -> np.ndarray:
            return np.stack([weights[getattr(layer, name).layer][0] for layer in layers])

        return AttentionMaps(
            self.tokenizer.pieces([*source, end]),
            self.tokenizer.pieces(output),
            stack(self.model.encoder, "self_attention"),
            stack(self.model.decoder, "self_attention"),
            stack(self.model.decoder, "cross_attention"),
        )

    def _encode(self, sentences: Iterable[str]) -> list[list[int]]:
        if isinstance(sentences, str):
            raise TypeError("Pass a list of sentences, even for one: [sentence].")
        texts, room = list(sentences), self.model.config.max_length - 1
        sources = self.tokenizer.encode(texts)
        for text, ids in zip(texts, sources, strict=True):
            if len(ids) > room:
                self._say(f"Warning: cut from {len(ids):,} to {room} subwords: {shorten(text, 50)}")
        return [ids[:room] for ids in sources]

    def _text(self, hypothesis: Hypothesis) -> str:
        end = self.tokenizer._specials.end
        return self.tokenizer.decode([token for token in hypothesis.tokens if token != end])

    def _search(
        self, sources: list[list[int]], beam: int, alpha: float, n: int, batch_size: int
    ) -> list[list[Hypothesis]]:
        cached, most = self._use_cache, self.model.config.max_length
        blank, specials = self.tokenizer.blank_ids, self.tokenizer._specials
        on_card = self._card_search(beam, alpha, n) if cached and any(sources) else None

        def search(rows: list[int]) -> list[list[Hypothesis]]:
            batch = [sources[i] for i in rows]
            limits = [min(len(source) + _EXTRA_LENGTH, most) for source in batch]
            if on_card and self._suits_card:
                try:
                    return on_card(batch, limits)
                except Exception as error:  # a user's layer may fail on a `Cursor` in any way
                    self._suits_card = False  # if the model is at fault, it fails again below
                    self._say(f"Note: the CPU steers this search, which is slower: {error}")
                finally:
                    self._plan = on_card.plan
            step = NextToken(self.model, batch, blank, cached, specials)
            return beam_search(step, limits, specials.end, beam, alpha, n)

        return self._in_batches(search, [len(source) for source in sources], beam, batch_size)

    def _card_search(self, beam: int, alpha: float, n: int) -> Any:
        """The same search with its bookkeeping on the GPU, or None where the kernels cannot run."""
        weight = self.model.parameters()[0].data
        if (device_of(weight), weight.dtype, self._kernels) != ("cuda", np.float32, "fused"):
            return None
        if any(first_use.kernel_problem(self._say, part) for part in ("kernels", "gemm")):
            return None
        from minitransformer.tasks.card_search import CardSearch

        plan = self._plan or pick_plan("cuda", "fused", "float32", True, None, self._say)
        ids, blank = self.tokenizer._specials, self.tokenizer.blank_ids
        return CardSearch(self.model, plan, ids, blank, (beam, alpha, n), self._say)
