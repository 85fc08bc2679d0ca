"""The `tiny` recipe in PyTorch, against the clock. It spends no time on validation or saving."""

import time
from pathlib import Path

import cyclopts
import numpy as np

import minitransformer as mt
from minitransformer.config import Config
from minitransformer.data.batching import Pairs, Steps
from minitransformer.data.corpus import read_corpus
from minitransformer.hardware.threads import usable_cores


def main(*, train: tuple[str, str], source: Path, minutes: float, seed: int = 1) -> None:
    """Train, and then print the translations of `source`, which our own beam search makes."""
    end = time.monotonic() + 60 * minutes
    import torch

    from benchmarks.torch_twin import Twin, tensors

    torch.set_num_threads(usable_cores())
    torch.manual_seed(seed)
    recipe, pairs = Config.preset("tiny"), read_corpus(train).pairs
    tokenizer = mt.Tokenizer.train([text for pair in pairs for text in pair], recipe.vocab_size)
    ids = Pairs(zip(*(tokenizer.encode(side) for side in zip(*pairs, strict=True)), strict=True))
    model = mt.Transformer(mt.ModelConfig(vocab_size=len(tokenizer)), np.random.default_rng(seed))
    twin = Twin(model.config).adopt(model.weights())
    settings = {"betas": (0.9, 0.98), "eps": 1e-9, "weight_decay": recipe.weight_decay}
    optimizer = torch.optim.AdamW(twin.parameters(), **settings, fused=True)

    start = time.monotonic()
    for step, (batch,) in enumerate(Steps(ids, recipe.batch_tokens, seed=seed).after(0), 1):
        if (now := time.monotonic()) >= end:
            break
        spent = max((now - start) / (end - start), 1e-9)
        rate = mt.optim.linear_rate(step, recipe.peak_rate, recipe.warmup, spent)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        twin.loss(*tensors(batch), recipe.label_smoothing).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), recipe.clip, foreach=True)
        optimizer.step()

    twin.give_back(model)
    lines = source.read_text(encoding="utf-8").splitlines()
    print(*mt.Translator(model, tokenizer, quiet=True).translate(lines), sep="\n")


if __name__ == "__main__":
    cyclopts.run(main)
