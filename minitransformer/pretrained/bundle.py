"""A published model's settings and tokenizer files as one, which is a run's tokenizer.model."""

import base64
import json

from minitransformer.errors import UserError
from minitransformer.pretrained.source import Source
from minitransformer.runs.folder import BUNDLE

__all__ = ["Bundle", "is_bundle", "pack"]


def pack(title: str, files: dict[str, bytes]) -> bytes:
    encoded = {name: base64.b64encode(files[name]).decode() for name in sorted(files)}
    return json.dumps({"published": title, "files": encoded}).encode()


def is_bundle(stored: bytes) -> bool:
    return stored.startswith(BUNDLE)


class Bundle(Source):
    """The same files again, with no folder, no network and no weights."""

    def __init__(self, stored: bytes) -> None:
        try:
            table = json.loads(stored)
            self._held = {name: base64.b64decode(text) for name, text in table["files"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError("The tokenizer is damaged.") from error
        self.name, self._folder = str(table["published"]), None
        self.files, self._opened = dict(self._held), []

    def has(self, file: str) -> bool:
        return file in self._held

    def read(self, file: str) -> bytes:
        if not self.has(file):
            raise UserError(f"The tokenizer is damaged: it lacks {file}.")
        return self._held[file]

    def warn(self) -> None:
        """The model's own source has done so."""
