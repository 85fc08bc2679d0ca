"""What all the pictures share: fonts for any script, and saving."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from minitransformer.errors import UserError
from minitransformer.files import atomic_write
from minitransformer.progress import Progress, printable

__all__ = ["MOST_INCHES", "PathLike", "fonts", "save"]

PathLike = str | os.PathLike[str]
MOST_INCHES = 40


def fonts(tokens: Iterable[str]) -> list[str]:
    """matplotlib's own font, then whichever installed ones have the characters that it lacks."""

    def still_missing(file: str) -> set[int]:
        return missing - FT2Font(file).get_charmap().keys()

    families, missing = ["DejaVu Sans"], {ord(c) for token in tokens for c in printable(token)}
    missing = still_missing(font_manager.findfont(families[0]))
    for font in font_manager.fontManager.ttflist:
        usable = missing and font.weight == 400 and "Last Resort" not in font.name
        if usable and os.path.exists(font.fname) and (rest := still_missing(font.fname)) != missing:
            families, missing = [*families, font.name], rest
    if missing:
        Progress().say(
            f"Warning: no installed font has {chr(min(missing))!r}, so it is drawn as a box. "
            "Install one (such as Noto) and delete matplotlib's font cache."
        )
    return families


def save(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        kind = Path(path).suffix[1:].lower()
        if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
            raise UserError(f"{path}: a picture's name must end in .png, .svg, .pdf or .jpg.")
        with atomic_write(Path(os.path.expanduser(path))) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # `fonts` said it once
            figure.savefig(file, format=kind, dpi=100)
    return figure
