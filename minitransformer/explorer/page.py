"""The page as one HTML document: its style, its scripts and, unless it is served, its numbers."""

import base64
import gzip
import html
import json
import math
import os
import secrets
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from minitransformer.explorer.example import MOST_CHARACTERS, Example
from minitransformer.explorer.subjects import Subject
from minitransformer.explorer.views import answer, every_question
from minitransformer.files import atomic_write
from minitransformer.progress import Meter, Progress

__all__ = ["Page", "as_json", "document", "whole_document"]


class Page:
    """Every view of one sentence. It needs no server, no network and no model."""

    def __init__(self, example: Example) -> None:
        self._html = whole_document(example)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(Path(os.path.expanduser(path))) as file:
            file.write(self._html.encode())

    def _repr_html_(self) -> str:
        """In a frame, so that neither its style nor its scripts reach the notebook."""
        return (
            f'<div><iframe srcdoc="{html.escape(self._html)}" sandbox="allow-scripts" '
            'title="minitransformer explore" style="width: 100%; height: 900px; border: 0">'
            "</iframe></div>"
        )


def whole_document(example: Example) -> str:
    questions, answers = every_question(example), {}
    meter = Meter(Progress().say, len(questions), "parts of the page")
    for question in questions:
        answers[question] = answer(example, question)
        meter.add(1)
    return document(example.subject, example.sentence, example.target, answers)


def document(
    subject: Subject, sentence: str, target: str, answers: dict[str, Any] | None = None
) -> str:
    """Without `answers`, the page asks its server for them."""
    web = {path.name: path.read_bytes() for path in (files(__package__) / "web").iterdir()}
    # Each module has a data: URL under its name, so they import each other with no build step.
    modules = {
        name.removesuffix(".js"): f"data:text/javascript;base64,{_base64(code)}"
        for name, code in sorted(web.items())
        if name.endswith(".js")
    }
    data = {"title": subject.title, "task": subject.task, "most_characters": MOST_CHARACTERS}
    packed = answers and _base64(gzip.compress(as_json(answers).encode(), 6))
    data |= {"sentence": sentence, "target": target, "answers": packed}
    return Template(web["page.html"].decode()).substitute(
        style="".join(web[name].decode() for name in ("base.css", "page.css", "views.css")),
        modules=as_json({"imports": modules}),
        data=as_json(data),
        nonce=secrets.token_urlsafe(),  # only scripts that carry it may run
        connect="'self'" if answers is None else "'none'",
    )


def as_json(value: Any) -> str:
    """With no "<" in it, so that a user's text cannot end the script element that holds it."""
    return json.dumps(_plain(value), separators=(",", ":")).replace("<", "\\u003c")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "float32": _base64(value.astype("<f4").tobytes())}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
