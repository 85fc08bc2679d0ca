"""A picture is classified as a viewer shows it, however it was saved."""

import numpy as np
import pytest
from PIL import Image

import minitransformer as mt
from minitransformer.cli import main
from tests.pretrained.tiny import STORED

INK = np.tri(6, k=1, dtype=bool) & (np.arange(6) < 4)  # no turn or flip leaves it the same
GREY = np.where(INK, 51, 255).astype("u1")
PIXELS = (GREY / 255 - 0.5) / np.array([1, 2, 4])[:, None, None]


def logits():
    return mt.load_pretrained(STORED / "vit")(PIXELS[None]).data[0]


def clear(mode):
    """The background is black, but cannot be seen."""
    grey, alpha = (Image.fromarray((INK * value).astype("u1")) for value in (51, 255))
    return Image.merge(mode, [grey] * (len(mode) - 1) + [alpha])


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


SAVED = {
    "grey.png": (Image.fromarray(GREY), {}),
    "colour.bmp": (Image.fromarray(GREY).convert("RGB"), {}),
    "cmyk.tiff": (Image.fromarray(GREY).convert("CMYK"), {}),
    "alpha.png": (clear("RGBA"), {}),
    "grey-alpha.png": (clear("LA"), {}),
    "palette.gif": (clear("LA").convert("L").convert("P"), {"transparency": 0}),
    "keyed.png": (clear("RGBA").convert("RGB"), {"transparency": (0, 0, 0)}),
    "deep.png": (Image.fromarray(GREY.astype("u2") * 257), {}),
    "deep-keyed.png": (Image.fromarray(INK.astype("u2") * 51 * 257), {"transparency": 0}),
    "deep.pgm": (Image.fromarray(GREY.astype("i4") * 257), {}),
    "float.tiff": (Image.fromarray(GREY.astype("f4")), {}),
    "turned.png": turned(),
}


@pytest.mark.parametrize("name", SAVED)
def test_classify(name, tmp_path, capsys):
    picture, options = SAVED[name]
    picture.save(tmp_path / name, **options)
    pixels = mt.ImageClassifier.load(STORED / "vit")._pictures.pixels(tmp_path / name)
    np.testing.assert_allclose(pixels, PIXELS, atol=1e-6)
    main(["classify", str(STORED / "vit"), str(tmp_path / name), "--top", "1"])
    p, (out, err) = mt.ops.softmax(mt.Tensor(logits())).data, capsys.readouterr()
    assert out == f"{p.max():.4f}\t{['cat', 'dog', 'bird'][p.argmax()]}\n" and "Warning" not in err


def test_what_cannot_be_read():
    classify = mt.ImageClassifier.load(STORED / "vit").classify
    with pytest.raises(mt.UserError, match=r"Cannot read .*config\.json as a picture"):
        classify(STORED / "vit/config.json")
    for values in (GREY / np.float32(255), GREY.astype("i4") * 1000):
        with pytest.raises(mt.UserError, match="nothing says which is white"):
            classify(Image.fromarray(values))


def test_warnings_about_what_is_not_seen(tmp_path, capsys):
    classify, first = mt.ImageClassifier.load(STORED / "vit").classify, Image.fromarray(GREY)
    first.save(tmp_path / "film.gif", save_all=True, append_images=[Image.new("L", (6, 6))])
    assert classify(tmp_path / "film.gif") == classify(first)
    assert "several frames" in capsys.readouterr().err
    classify(Image.merge("LA", [Image.new("L", (6, 6), 255), first]))
    assert "picture is blank" in capsys.readouterr().err


def test_labels_that_do_not_compete(altered):
    folder = altered("vit", problem_type="multi_label_classification")
    got = dict(mt.ImageClassifier.load(folder).classify(Image.fromarray(GREY)))
    want = 1 / (1 + np.exp(-logits()))
    assert [got["cat"], got["dog"], got["bird"]] == pytest.approx(want, rel=1e-4)

    def first(tensors):
        return {k: x[:1] if k.startswith("classifier") else x for k, x in tensors.items()}

    altered("vit", first, problem_type=None, id2label=None, num_labels=1)
    got = mt.ImageClassifier.load(folder).classify(Image.fromarray(GREY))
    assert got == [("LABEL_0", pytest.approx(want[0], rel=1e-4))]


def test_the_newer_file_wins(altered):
    folder = altered("vit", file="processor_config.json", image_processor={"image_mean": 0})
    pixels = mt.ImageClassifier.load(folder)._pictures.pixels(Image.fromarray(GREY))
    np.testing.assert_allclose(pixels, [GREY / 255 / 0.5] * 3, atol=1e-6)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "problem_type", "regression"),
        ("preprocessor_config.json", "image_processor_type", "ConvNextImageProcessor"),
        ("preprocessor_config.json", "feature_extractor_type", "DeiTFeatureExtractor"),
        ("preprocessor_config.json", "default_to_square", False),
    ],
)
def test_refusals(file, key, value, altered):
    with pytest.raises(mt.UserError, match=f"{file} has {key} = "):
        mt.ImageClassifier.load(altered("vit", file=file, **{key: value}))
