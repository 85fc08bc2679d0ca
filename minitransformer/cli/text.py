"""The commands for the models that came after the paper."""

import os
import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from minitransformer.cli.flags import MAIN, settings_flags
from minitransformer.config import FOR_TEXT, KINDS, ONLY_FOR_PAIRS, Device, Kernels, Kind, Preset
from minitransformer.progress import Progress

__all__ = ["classify", "fill", "generate", "train_lm"]

_HELPS = {
    "train": "Text files.",
    "valid": "Validation text; held out of --train if unset.",
    "extra": "More text; never held out.",
    "vocab_size": "Most subwords in the vocabulary.",
    "layers": "Layers.",
    "max_length": "The most subwords that the model sees at once.",
}
_Flags: Any = settings_flags(ONLY_FOR_PAIRS, FOR_TEXT | KINDS["gpt"], _HELPS)
_NO_FLAGS = _Flags()
_Text = Annotated[str, Parameter(allow_leading_hyphen=True)]


def train_lm(
    *,
    out: Annotated[Path, MAIN],
    kind: Annotated[Kind | None, MAIN] = None,
    preset: Annotated[Preset | None, MAIN] = None,
    config: Annotated[Path | None, MAIN] = None,
    resume: Annotated[bool, MAIN] = False,
    profile: Annotated[bool, MAIN] = False,
    flags: Annotated[_Flags, Parameter(name="*")] = _NO_FLAGS,
) -> None:
    """Train a language model on plain text: a GPT, a LLaMA or a BERT.

    Parameters
    ----------
    out
        The run folder to create.
    kind
        gpt (the default) and llama learn to continue a text, and bert to fill in blanks.
    preset
        The size and recipe; tiny, the default, is adjusted for text.
    config
        A TOML file of settings, named as the flags are. Flags override it.
    resume
        Continue the run in --out, with the settings that it stored.
    profile
        Time the first 20 steps op by op, print a table, and train on. For the CPU.
    """
    started, settings = time.monotonic(), asdict(flags)
    from minitransformer.tasks.common.fitting import Job, fit
    from minitransformer.tasks.language.training import task_for

    task = task_for(kind, config, out if resume else None, settings["init_from"])
    fit(Job(task, Progress(), started, profile=profile), out, settings, preset, config, resume)


def generate(
    model: Path,
    /,
    *,
    prompt: _Text = "",
    max_tokens: int = 100,
    temperature: float = 0.8,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    device: Device = "auto",
    kernels: Kernels = "fused",
    threads: int | None = None,
) -> None:
    """Print a prompt, and then its continuation as it is made.

    Parameters
    ----------
    model
        A folder made by train-lm, or a published model such as openai-community/gpt2.
    prompt
        The text to continue, as it is: no chat template is added.
    max_tokens
        Stop after this many subwords, if the model has not ended the text.
    temperature
        Lower is more predictable; 0 always takes the likeliest subword.
    top_k
        Draw only from this many of the likeliest subwords.
    top_p
        Draw only from the fewest subwords that hold this much probability.
    seed
        Makes the draws repeat.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """
    from minitransformer.decoding.sampling import Sampler
    from minitransformer.tasks.language.generator import TextGenerator, check_amounts

    how = asdict(Sampler(temperature, top_k, top_p))  # both refuse before anything is fetched
    check_amounts(max_tokens, seed)
    generator = TextGenerator.load(model, device=device, kernels=kernels, threads=threads)
    pieces = generator.stream(prompt, max_tokens, seed=seed, **how)
    for number, piece in enumerate(pieces):
        print(piece if number else prompt + piece, end="", flush=True)
        prompt = ""
    print(prompt)


def fill(
    model: Path,
    text: _Text,
    /,
    *,
    top: int = 5,
    device: Device = "auto",
    kernels: Kernels = "fused",
    threads: int | None = None,
) -> None:
    """Guess the blanks in a text. Each line has a blank's number, a probability and a subword.

    Parameters
    ----------
    model
        A folder made by train-lm --kind bert, or a published model: google-bert/bert-base-uncased.
    text
        With [MASK] for each blank.
    top
        Guesses for each blank.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """
    from minitransformer.tasks.common.guesses import check_top
    from minitransformer.tasks.language.filler import MaskFiller, check_blanks

    check_blanks(text)
    check_top(top)
    filler = MaskFiller.load(model, device=device, kernels=kernels, threads=threads)
    for number, guesses in enumerate(filler.fill(text, top), 1):
        for word, probability in guesses:
            print(f"{number}\t{probability:.4f}\t{_cell(word)}")


def classify(
    model: Path,
    picture: Path,
    /,
    *,
    top: int = 5,
    device: Device = "auto",
    kernels: Kernels = "fused",
) -> None:
    """Say what a picture shows. Each line has a probability and a label.

    Parameters
    ----------
    model
        A published ViT, such as google/vit-base-patch16-224.
    picture
        A JPEG, a PNG or the like.
    top
        How many labels.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    """
    from minitransformer.tasks.common.guesses import check_top
    from minitransformer.tasks.vision.classifier import ImageClassifier

    check_top(top)
    os.stat(os.path.expanduser(picture))  # a wrong name should not wait for a download
    classifier = ImageClassifier.load(model, device=device, kernels=kernels)
    for label, probability in classifier.classify(picture, top):
        print(f"{probability:.4f}\t{_cell(label)}")


def _cell(text: str) -> str:
    """A tab or a line end inside a cell would break the row."""
    return re.sub("[\t\r\n]", " ", text)
