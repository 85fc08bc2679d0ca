"""The command `generate`."""

from dataclasses import asdict
from pathlib import Path

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags, Text
from minitransformer.config import Device, Kernels

__all__ = ["generate"]


def generate(
    run: Path,
    /,
    *,
    prompt: Text = "",
    max_tokens: int = 100,
    temperature: float = 0.8,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    device: Device = "auto",
    kernels: Kernels = "fused",
    threads: int | None = None,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Print a prompt, and then its continuation as it is made.

    Parameters
    ----------
    run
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
    generator = TextGenerator.load(
        run, device=device, kernels=kernels, threads=threads, **asdict(chosen)
    )
    pieces = generator.stream(prompt, max_tokens, seed=seed, **how)
    for number, piece in enumerate(pieces):
        print(piece if number else prompt + piece, end="", flush=True)
        prompt = ""
    print(prompt)
