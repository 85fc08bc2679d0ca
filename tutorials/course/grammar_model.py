"""Chapter 10's training loop as one function, for the chapters that need a trained model."""

import numpy as np
from threadpoolctl import threadpool_limits

import minitransformer as mt
from minitransformer.data.batching import Pairs, Steps


def train_translator(pairs, steps, seed=0):
    """A small Translator, trained on the CPU for `steps` steps on (source, target) texts."""
    sources, targets = zip(*pairs, strict=True)
    tokenizer = mt.Tokenizer.train(sources + targets, vocab_size=1000)
    data = Pairs(zip(tokenizer.encode(sources), tokenizer.encode(targets), strict=True))
    config = mt.ModelConfig(vocab_size=len(tokenizer), layers=2, d_model=64, d_ff=128)
    model = mt.Transformer(config, np.random.default_rng(seed))
    adam = mt.optim.Adam(model.parameters())
    batches = Steps(data, batch_tokens=768, seed=seed).after(0)
    with threadpool_limits(1):
        for step in range(1, steps + 1):
            (batch,) = next(batches)
            adam.zero_grad()
            (model.loss(batch, smoothing=0.1) / batch.tokens).backward()
            adam.clip(1.0)
            adam.step(mt.optim.linear_rate(step, peak=0.008, warmup=100, spent=step / steps))
    return mt.Translator(model, tokenizer)
