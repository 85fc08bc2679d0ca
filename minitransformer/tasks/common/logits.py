"""A model's logits for a batch, and their plain cross-entropy, whatever its own `loss` adds."""

from typing import cast

import numpy as np

from minitransformer import ops
from minitransformer.autograd import Tensor
from minitransformer.data.batching import Batch
from minitransformer.interfaces import LanguageModel, MaskedModel, TextModel, TranslationModel
from minitransformer.models import BERT, GPT, Transformer
from minitransformer.nn.overrides import forward_differs, own_logits, probe_ids

__all__ = ["Logits"]

_EVERY = slice(None)


class Logits:
    """They come from the model's stages, or from a `forward` of its own, just as in decoding."""

    def __init__(self, model: TextModel, task: str) -> None:
        self._model = model
        self._kind: type = {"generation": GPT, "filling": BERT}.get(task, Transformer)
        words = probe_ids(model.config)
        trial = Batch.of([words], [words])
        self._own_forward = forward_differs(
            model, self._input(trial), lambda _: model.logits(self._states(trial))
        )

    def __call__(self, batch: Batch, labels: np.ndarray | slice = _EVERY) -> Tensor:
        """Logits (B, T, V) for `batch.labels[:, labels]`."""
        places = self._places(batch, labels)
        if self._own_forward:
            return self._forward(batch)[places]
        return self._model.logits(self._states(batch)[places])

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's labels, with no smoothing."""
        model, kind = self._model, cast(type[Transformer], self._kind)
        inherited = getattr(getattr(model, "forward", None), "__func__", None) is kind.forward
        if inherited and isinstance(model, kind):  # the last line, without holding all the logits
            return kind.loss(model, batch)
        return ops.cross_entropy(self(batch), batch.labels, ignore=batch.padding)

    def _input(self, batch: Batch) -> Batch | np.ndarray:
        if self._kind is Transformer:
            return batch
        return batch.source if self._kind is BERT else batch.target

    def _forward(self, batch: Batch) -> Tensor:
        if self._kind is BERT:  # it needs the lengths to hide padding, if it takes them
            shape = *batch.source.shape, self._model.config.vocab_size
            inputs = batch.source, batch.source_lengths
            if (logits := own_logits(self._model, "BERT", inputs, shape)) is not None:
                return logits
        return self._model(self._input(batch))

    def _states(self, batch: Batch) -> Tensor:
        if self._kind is GPT:
            return cast(LanguageModel, self._model).decode(batch.target, None)
        if self._kind is BERT:
            return cast(MaskedModel, self._model).encode(batch.source, batch.source_lengths)
        model = cast(TranslationModel, self._model)
        memory = model.encode(batch.source, batch.source_lengths)
        return model.decode(batch.target, memory, batch.source_lengths, None)

    def _places(self, batch: Batch, labels: np.ndarray | slice) -> tuple:
        """The rows and positions that those labels belong to. For BERT, these are the blanks."""
        if self._kind is BERT:
            return np.arange(len(batch))[:, None], batch.target[:, labels]
        return _EVERY, labels
