"""Judging a model during training."""

import math

import numpy as np

from minitransformer.autograd import no_grad
from minitransformer.config import Config
from minitransformer.data.batching import Pairs, group_by_length
from minitransformer.data.tokenizer import Specials
from minitransformer.errors import Diverged
from minitransformer.hardware.threads import Workers
from minitransformer.tasks.common.logits import Logits
from minitransformer.tasks.common.task import Pair, Task
from minitransformer.tasks.common.trained import Trained
from minitransformer.training.selection import Validation

__all__ = ["Validator"]


class Validator:
    """The task's own score decides. The plain cross-entropy breaks ties."""

    def __init__(
        self,
        task: Task,
        trained: Trained,
        texts: list[Pair],
        pairs: Pairs,
        config: Config,
        pool: Workers,
    ) -> None:
        self._task, self._trained, self._texts, self._pool = task, trained, texts, pool
        groups, rng = group_by_length(pairs.lengths, config.batch_tokens), np.random.default_rng(0)
        self._batches = [task.batch(*pairs.sides(g), trained.tokenizer, rng) for g in groups]
        self.tokens = sum(batch.tokens for batch in self._batches)

    def __call__(self) -> Validation:
        with no_grad(), np.errstate(all="ignore"):
            logits = Logits(self._trained.model, self._trained.task_name)
            losses = self._pool.map(lambda batch: logits.loss(batch).item(), self._batches)
        loss = sum(losses) / self.tokens
        if not math.isfinite(loss):  # NaN would be neither better nor worse than any score
            raise Diverged(
                f"Training diverged: the validation loss is {loss}. Any earlier checkpoints are "
                "intact. Start a new run with a lower --lr."
            )
        score, name, figure, details = self._task.judge(self._trained, self._texts, loss)
        figures = {"valid_loss": loss, f"valid_{name.lower()}": figure}
        summary = f"validation loss {loss:.3f}, {name} {figure:.1f}"
        return Validation([*score, -loss], figures, summary, details)

    def loss_by_frequency(self, train: Pairs, size: int) -> float:
        """The loss of a unigram model: one that ignores its input, and knows what is common."""
        sample = train.sides(range(0, len(train), len(train) // 20_000 + 1))[1]
        counts = np.bincount(np.concatenate(sample), minlength=size) + 1  # none is impossible
        end = getattr(self._trained.tokenizer, "specials", Specials()).end
        counts[end] += len(sample) * self._task.paired
        labels = np.concatenate([b.labels[b.labels != b.padding] for b in self._batches])
        return float(-np.log(counts[labels] / counts.sum()).mean())
