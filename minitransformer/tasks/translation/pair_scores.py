"""How likely a model finds given translations: the training loss, sentence by sentence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minitransformer import ops
from minitransformer.data.batching import group_by_length
from minitransformer.errors import UserError
from minitransformer.hardware.threads import Workers
from minitransformer.interfaces import TextModel
from minitransformer.tasks.common.logits import Logits
from minitransformer.tasks.common.own_tokenizer import batch_for

__all__ = ["TokenScore", "token_log_probabilities"]

_MOST_LOGITS = 2**23  # in a batch


class TokenScore(NamedTuple):
    token: str
    log_p: float


def token_log_probabilities(
    model: TextModel,
    vocabulary: Any,
    pairs: list[tuple[list[int], list[int]]],
    pool: Workers,
    done: Callable[[int], None],
) -> list[np.ndarray]:
    """For each pair of ids, log P of each target token and of the end, by teacher forcing."""
    logits = Logits(model, "translation")
    lengths = np.array([(len(s) + 1, len(t) + 1) for s, t in pairs], int).reshape(-1, 2)
    groups = group_by_length(lengths, min(_MOST_LOGITS // len(vocabulary), 2048))

    def score(rows: np.ndarray) -> np.ndarray:  # (B, T)
        batch = batch_for([pairs[i][0] for i in rows], [pairs[i][1] for i in rows], vocabulary)
        log_p = ops.log_softmax(logits(batch)).numpy()  # (B, T, V)
        if np.isnan(found := np.take_along_axis(log_p, batch.labels[..., None], -1)[..., 0]).any():
            raise UserError("The model's outputs are not finite: its training diverged.")
        done(len(rows))
        return found

    results = [np.empty(0)] * len(pairs)
    for rows, found in zip(groups, pool.map(score, groups), strict=True):
        for i, log_p in zip(rows, found, strict=True):
            results[i] = log_p[: lengths[i, 1]].astype(float)
    return results
