"""A picture as the numbers that a published ViT was trained on."""

import os
from typing import Any

import numpy as np

from minitransformer.errors import UserError
from minitransformer.pretrained.source import Source, needed
from minitransformer.pretrained.terms import Settings
from minitransformer.pretrained.vit import labels
from minitransformer.progress import Progress

__all__ = ["Pictures"]

_CLASSES = (
    "ViTImageProcessor",
    "ViTImageProcessorFast",
    "ViTImageProcessorPil",
    "ViTFeatureExtractor",
)
_HARMLESS = """
    do_convert_rgb crop_size pad_size data_format input_data_format device return_tensors
    disable_grouping processor_class
"""


class Pictures:
    def __init__(self, source: Source, settings: Settings) -> None:
        how, side = _preprocessing(source), settings.size("image_size", 224)
        for step in ("do_resize", "do_rescale", "do_normalize"):
            how.only(step, True)
        for step in ("do_center_crop", "do_pad"):
            how.only(step, False)
        if how.only("size", side, {"height": side, "width": side}, [side, side]) == side:
            how.only("default_to_square", True)
        how.only("rescale_factor", 1 / 255)
        how.only("auto_map", None)
        how.skip(f"{_HARMLESS} default_to_square")
        self.labels, self._side, self._filter = labels(settings), side, how.only("resample", 2, 3)
        self._mode = "RGB" if settings.get("num_channels", 3) == 3 else "L"
        self._mean, self._spread = (self._by_channel(how, k) for k in ("image_mean", "image_std"))
        one, many = "single_label_classification", "multi_label_classification"
        # If so, the labels compete for one probability. If not, each has its own.
        self.exclusive = settings.only("problem_type", one, many) == one and len(self.labels) > 1

    def pixels(self, picture: Any) -> np.ndarray:
        """(channels, side, side). The picture is squeezed to a square, not cropped."""
        Image = needed("PIL.Image")
        try:
            if isinstance(picture, Image.Image):
                small = self._resized(picture)
            else:
                with Image.open(os.path.expanduser(picture)) as opened:
                    small = self._resized(opened)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {picture} as a picture: {reason}.") from error
        values = small.reshape(self._side, self._side, -1) / np.float32(255)
        return ((values - self._mean) / self._spread).transpose(2, 0, 1)

    def _resized(self, picture: Any) -> np.ndarray:
        if getattr(picture, "is_animated", False) and picture.format != "MPO":  # a camera's JPEG
            Progress().say("Warning: the picture has several frames, and only one is classified.")
        upright = needed("PIL.ImageOps").exif_transpose(picture)  # as a viewer shows it
        flat = _on_white(_in_bytes(upright, picture.format))
        return np.asarray(flat.convert(self._mode).resize([self._side] * 2, self._filter))

    def _by_channel(self, how: Settings, key: str) -> np.ndarray:
        try:
            return np.broadcast_to(np.array(how.get(key, 0.5), np.float32), len(self._mode))
        except (TypeError, ValueError) as error:
            raise how.refusal(key, "it must have a number for each channel") from error


def _preprocessing(source: Source) -> Settings:
    newer = "processor_config.json"
    table = source.json(newer).get("image_processor") if source.has(newer) else None
    if isinstance(table, dict):
        how = source.watched(table, newer)
    else:
        how = source.settings("preprocessor_config.json")
    # Another class has other defaults. DeiT's differs from ViT's only in these two.
    stated = None not in (how.get("do_center_crop"), how.get("resample"))
    deit = [name.replace("ViT", "DeiT") for name in _CLASSES if stated]
    for key in ("image_processor_type", "feature_extractor_type"):
        how.only(key, *_CLASSES, *deit)
    return how


def _in_bytes(picture: Any, file_format: str | None) -> Any:
    """Pillow's `convert` would clip wider values, and leave the picture white or black."""
    if picture.mode.startswith("I;16") or (picture.mode == "I" and file_format in ("PNG", "PPM")):
        values = np.asarray(picture)
        values = np.where(values == picture.info.get("transparency", -1), 255, values >> 8)
        return needed("PIL.Image").fromarray(values.astype(np.uint8))
    if picture.mode in ("I", "F"):
        low, high = picture.getextrema()
        if not (low >= 0 and (high == 0 or 1 < high <= 255)):
            raise ValueError(
                f"its 32-bit values run from {low:g} to {high:g}, and nothing says which is white. "
                "Save it with 8 or 16 bits"
            )
    return picture


def _on_white(picture: Any) -> Any:
    """Clear pixels have a colour too, often the black of the ink."""
    if picture.mode not in ("RGBA", "RGBa", "LA", "PA") and "transparency" not in picture.info:
        return picture
    Image, picture = needed("PIL.Image"), picture.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if flat.convert("L").getextrema()[0] == 255:
        Progress().say("Warning: on a white background the picture is blank. Give it another one.")
    return flat
