"""A model from the user's own loop, as a run folder that the commands can open."""

import os
from dataclasses import asdict

from minitransformer import interfaces
from minitransformer.errors import UserError
from minitransformer.files import new_folder
from minitransformer.interfaces import TextModel
from minitransformer.pretrained import Published
from minitransformer.pretrained.vocabulary import PublishedVocabulary
from minitransformer.runs.folder import RunFolder
from minitransformer.tasks.common.building import Maker, ModelMaker
from minitransformer.tasks.common.own_tokenizer import OwnTokenizer, completed
from minitransformer.tasks.common.rebuilding import rebuilt, settings_of
from minitransformer.user_code import Keywords

__all__ = ["save_run"]


def save_run(
    model: TextModel,
    tokenizer: interfaces.Tokenizer,
    out: str | os.PathLike[str],
    function: ModelMaker | str | None,
    keywords: Keywords,
    inherited: Keywords,
) -> None:
    """A run holds no code, so it is written only if `function` can build this model again."""
    maker, vocabulary = Maker.of(function or type(model)), completed(tokenizer)
    if isinstance(tokenizer, PublishedVocabulary) and not inherited:
        inherited = Published.stored(tokenizer.to_bytes()).keywords
    config = maker.configured(settings_of(model, len(vocabulary), keywords), inherited)
    with new_folder(out) as path:
        probe = rebuilt(model, config, maker)
        if probe is None or probe.model.weights().keys() != model.weights().keys():
            raise UserError(
                f"{maker.name}(config, rng) does not build this model, so the run could not be "
                "opened again. Pass the function that does as model=, and its keywords as set=."
            )
        record = {"task": "translation", "model": maker.name, "settings": asdict(config)}
        if isinstance(vocabulary, OwnTokenizer):
            record["tokenizer"] = type(tokenizer).__name__
        folder = RunFolder(path)
        folder.write_config(record | ({"model_option": maker.typed} if maker.typed else {}))
        folder.write_tokenizer(vocabulary.to_bytes())
        folder.write_tensors(folder.model_path, probe.model.weights(), probe=probe.take())
