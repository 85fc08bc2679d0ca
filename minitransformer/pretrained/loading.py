"""From a name to one of our models with published weights. Small files are checked first."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from minitransformer.config import ModelConfig
from minitransformer.errors import UserError
from minitransformer.interfaces import Tokenizer
from minitransformer.models.size import check_memory
from minitransformer.nn import Module
from minitransformer.pretrained import bert, generation, gpt2, llama, marian, t5, vit
from minitransformer.pretrained.bundle import Bundle
from minitransformer.pretrained.for_translation import TASKS, T5Vocabulary
from minitransformer.pretrained.marian_vocabulary import MarianVocabulary
from minitransformer.pretrained.pictures import Pictures
from minitransformer.pretrained.source import ADAPTER, Source
from minitransformer.pretrained.terms import Family, Renamer, Settings
from minitransformer.pretrained.vocabulary import ForFilling, ForGeneration
from minitransformer.runs.tasks import HOLDS

__all__ = ["Published", "load_pretrained", "open_published"]

_FAMILIES = {"gpt2": gpt2, "llama": llama, "bert": bert, "vit": vit, "t5": t5, "marian": marian}
_READERS: dict[str, Callable[[Source, Settings], Tokenizer | Pictures]] = {
    "gpt2": ForGeneration,
    "llama": ForGeneration,
    "bert": ForFilling,
    "vit": Pictures,
    "t5": T5Vocabulary,
    "marian": MarianVocabulary,
}
# In config.json, for every family. `auto_map` brings the model's own code, and the last two send
# the reader to other files.
_REFUSED = """
    quantization_config auto_map is_causal per_layer_config attention_chunk_size
    configuration_files transformers_weights
"""
_HARMLESS = """
    dtype torch_dtype attn_implementation transformers.js_config initializer_range return_dict
    gradient_checkpointing chunk_size_feed_forward output_past torchscript use_bfloat16 is_decoder
    finetuning_task id2label label2id num_labels problem_type task_specific_params tokenizer_class
    sep_token_id name_or_path
"""


def load_pretrained(name: str | os.PathLike[str]) -> Module:
    """A `GPT`, `BERT`, `ViT`, `T5` or `Marian` with published weights, by name or folder."""
    return Published(Source(name)).model()


def open_published(name: str | os.PathLike[str], task: str) -> tuple[Module, Tokenizer | Pictures]:
    """The model, and what turns text or pictures into its input."""
    published = Published(Source(name), task)
    reader = published.reader()
    return published.model(), reader


class Published:
    """A published model of which only config.json has been read so far."""

    def __init__(self, source: Source, task: str | None = None) -> None:
        self.source = source
        with self._named():
            self._settings, self.family = _config(source)
            self.model_type = self._settings.get("model_type")
            if task not in (None, self.family.task):
                raise UserError(f"{source.name} holds {HOLDS[self.family.task]}.")
            shape, self.keywords = self.family.settings(self._settings)
            shape = {"embedding_scale": 1.0, "dropout": 0.0} | shape
            try:
                self.config = ModelConfig(**shape)
            except UserError as error:
                raise UserError(
                    f"config.json describes no model that we can build. {error}"
                ) from error

    @classmethod
    def stored(cls, tokenizer: bytes) -> Self:
        """From the tokenizer of a run that began with it."""
        return cls(Bundle(tokenizer))

    def reader(self, prefix: str | None = None) -> Tokenizer | Pictures:
        """With a `prefix`, a translator need not list a task of its own."""
        if prefix is not None:
            self._settings.table[TASKS] = {"translation": {"prefix": prefix}}
        with self._named():
            return _READERS[self.model_type](self.source, self._settings)

    def model(self) -> Module:
        with self._named():
            model = _model(self.source, self.config, self.keywords, self.family)
        self.source.warn()
        return model

    @contextmanager
    def _named(self) -> Iterator[None]:
        name = self.source.name
        try:
            yield
        except UserError as error:
            if str(error).startswith((name, f"There is no folder {name}")):
                raise
            raise UserError(f"{name}: {error}") from error


def _config(source: Source) -> tuple[Settings, Family]:
    if source.has(ADAPTER):
        raise UserError(f"It has {ADAPTER}, but adapters must first be merged into the weights.")
    settings = source.settings("config.json")
    if "settings" in settings.table and "model_type" not in settings.table:
        held = HOLDS.get(str(settings.get("task", "translation")), "another kind of model")
        raise UserError(f"This is one of your runs, and holds {held}.")
    if settings.get("model_type") not in list(_FAMILIES):
        raise settings.refusal("model_type", f"only {', '.join(_FAMILIES)} are supported")
    family = _FAMILIES[settings.get("model_type")].FAMILY
    settings.only("architectures", *([name] for name in family.architectures))
    settings.only("add_cross_attention", False)
    settings.only("is_encoder_decoder", family.task == "translation")
    settings.only("pruned_heads", {})
    for key in _REFUSED.split():
        settings.only(key, None)
    longest = family.settings(settings)[0]["max_length"]
    if settings.size("sliding_window", longest) < longest:
        raise settings.refusal("sliding_window", "only full attention is supported")
    kinds = settings.get("layer_types", [])
    if not isinstance(kinds, list) or any(kind != "full_attention" for kind in kinds):
        raise settings.refusal("layer_types", "only full attention is supported")
    settings.skip(f"{_HARMLESS} {family.harmless} {generation.FIELDS}")
    return settings, family


class _NoDraws(np.random.Generator):
    """Drawing a hundred million first weights takes longer than reading the real ones."""

    def uniform(self, low: Any = 0, high: Any = 1, size: Any = None) -> Any:
        return np.broadcast_to(np.float32(0), size)

    normal: Any = uniform


def _model(source: Source, config: ModelConfig, options: dict[str, Any], family: Family) -> Module:
    check_memory(config, config.vocab_size, stacks=2 if family.task == "translation" else 1)
    move = Renamer(source.tensors())
    try:
        family.rename(move, config)
    except (IndexError, TypeError) as error:
        raise UserError("A tensor has the wrong number of axes.") from error
    if move.theirs:
        raise UserError(f"The weights hold {min(move.theirs)}, for which this model has no place.")
    model = family.model(config, _NoDraws(np.random.PCG64(0)), **options)
    for name, parameter in model.named_parameters().items():
        if (found := move.ours[name]).shape != parameter.shape:
            raise UserError(f"config.json makes {name} {parameter.shape}, but it is {found.shape}.")
        parameter.data = found
    return model
