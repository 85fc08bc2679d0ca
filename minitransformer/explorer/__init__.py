"""The page that looks inside a model.

A `Subject` is a model of any kind, and an `Example` is one sentence, recorded as it passes through.
Each file in `views/` computes the numbers of one view, and its namesake in `web/` draws them.
`server.py` computes a view when the page asks for it, and `page.py` puts them all in one file.
"""

import os
from typing import Any

from minitransformer.explorer.example import Example, check_texts
from minitransformer.explorer.opening import open_subject
from minitransformer.explorer.page import Page
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.trained import Trained
from minitransformer.user_code import Keywords

__all__ = ["explore"]


def explore(
    run: str | os.PathLike[str] | Trained[Any, Any],
    sentence: str,
    target: str | None = None,
    *,
    model: ModelMaker | str | None = None,
    set: Keywords = None,
    to: str | None = None,
) -> Page:
    """Every view of one sentence, as a page that shows in a notebook and has `save(path)`.

    `run` is a run, a published model, or a `Translator`, `TextGenerator` or `MaskFiller`.
    A `target` is scored in place of the model's own output. The keywords are `Translator.load`'s.
    """
    target = "" if target is None else target
    check_texts(sentence, target)
    return Page(Example(open_subject(run, model, set, to), sentence, target))
