"""Models small enough to train on the mock card, and a loop that records what happens to them."""

from types import SimpleNamespace

import numpy as np

import minitransformer as mt
from minitransformer.backend import to_host
from minitransformer.backend.precision import FLOAT32
from minitransformer.data.tokenizer import PAD
from minitransformer.hardware.threads import Workers
from minitransformer.tasks.common.validation import Validator
from minitransformer.training.loop import Validation
from minitransformer.training.parallel import Stepper

SHAPE = {"layers": 1, "d_model": 8, "d_ff": 8, "heads": 2, "max_length": 12}
ENGLISH = ["a dog", "a cat sits", "dogs sit", "a cat", "cats and dogs", "a dog sits"]
GERMAN = ["ein Hund", "eine Katze sitzt", "Hunde sitzen", "eine Katze", "Tiere", "ein Hund sitzt"]


def transformer(**changes):
    config = mt.ModelConfig(**SHAPE | {"vocab_size": 11, "dropout": 0.2} | changes)
    return mt.Transformer(config, np.random.default_rng(0))


class Bigram(mt.nn.Module):
    """Few launches: each token predicts the next. `layer(x, gate, batch)` is a user's own code."""

    def __init__(self, layer=lambda x, gate, batch: x, vocab_size=11):
        rng, self.layer = np.random.default_rng(0), layer
        self.embedding, self.dropout = mt.nn.Embedding(vocab_size, 8, rng), mt.nn.Dropout(0.2, rng)
        self.gate = mt.nn.parameter(rng.normal(0, 0.4, (8, 8)))

    def loss(self, batch, smoothing):
        x = self.layer(self.dropout(self.embedding(batch.target)), self.gate, batch)
        return mt.ops.linear_cross_entropy(x, self.embedding.table, batch.labels, smoothing, PAD)


def batch(seed, sentences=2, source=3, target=2):
    """The first sentence is as long as asked, not counting EOS, and the others may be shorter."""
    rng = np.random.default_rng(seed)
    sides = [[n, *rng.integers(1, n + 1, sentences - 1)] for n in (source, target)]
    return mt.Batch.of(*([rng.integers(4, 11, n) for n in lengths] for lengths in sides))


def train(model, device, steps, plan=FLOAT32, kernels=None, loss_scale=(64, 0)):
    """Take the steps, each at its own rate, and return their losses, norms and gradients."""
    optimizer = mt.optim.Adam(model.to(device).parameters(), eps=1e-3)  # or it magnifies rounding
    run = SimpleNamespace(losses=[], norms=[], grads=[], said=[])
    run.stepper = Stepper(model, optimizer, Workers(1), 0.1, 3, plan, run.said.append)
    run.stepper.loss_scale = loss_scale
    with mt.use_kernels(kernels or ("plain" if device == "cpu" else "fused")):
        for step, batches in enumerate(steps, 1):
            run.losses.append(run.stepper.gradients(batches, step))
            run.norms.append(optimizer.clip(0.5))
            run.grads.append(optimizer.grads.copy())
            optimizer.step(0.01 * (1 + step % 3))
    for name in ("losses", "norms", "grads"):  # read only now, as the training loop does
        setattr(run, name, np.array([to_host(x) for x in getattr(run, name)]))
    run.weights = to_host(optimizer.weights)
    return run


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    for name in ("losses", "norms", "grads", "weights"):
        np.testing.assert_allclose(
            getattr(got, name), getattr(want, name), rtol, atol, err_msg=name
        )


def settings(folder):
    """The keywords of a whole run of a few steps."""
    files = folder / "a.en", folder / "a.de"
    for path, lines in zip(files, (ENGLISH, GERMAN), strict=True):
        path.write_text("\n".join(lines), encoding="utf-8")
    data = {"train": files, "valid": files, "vocab_size": 40, "max_length": 24}
    return SHAPE | data | {"max_steps": 3, "warmup": 1, "quiet": True}


def skip_validation(patch):
    """Translating is most of a short run's time on the mock card."""
    patch.setattr(Validator, "__call__", lambda self: Validation([0], {}, "skipped", []))
