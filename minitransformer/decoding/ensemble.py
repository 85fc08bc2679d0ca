"""The step function of an ensemble: the mean of several models' probabilities."""

import math
from collections.abc import Collection, Sequence

from minitransformer import backend, ops
from minitransformer.autograd import Tensor
from minitransformer.backend import Array
from minitransformer.data.tokenizer import Specials
from minitransformer.decoding.beam import Step
from minitransformer.decoding.next_token import banned_logits

__all__ = ["averaged"]


def averaged(steps: Sequence[Step], ids: Specials, blank: Collection[int]) -> Step:
    """Each of `steps` gives one model's logits (N, V), with no token ruled out."""

    def step(prefixes: list[tuple[int, ...]], parents: list[int]) -> Array:
        p: Array = sum(ops.softmax(Tensor(own(prefixes, parents))).data for own in steps) / len(
            steps
        )
        xp, device = backend.array_module(p), backend.device_of(p)
        log_p = xp.log(xp.maximum(p, 1e-37))  # float32 holds little less
        rows, tokens = (backend.to_device(x, device) for x in banned_logits(prefixes, ids, blank))
        log_p[rows, tokens] = -math.inf
        return log_p

    return step
