"""Self-attention that knows how far apart two tokens are, so embeddings need no positions.

All three came after the paper. Each takes the arguments of `MultiHeadAttention`.
"""

from typing import Any

import numpy as np

from minitransformer import backend, ops
from minitransformer.autograd import Tensor
from minitransformer.nn.attention import MultiHeadAttention
from minitransformer.nn.constants import Constants, round_up
from minitransformer.nn.cursor import Start, span

__all__ = [
    "AlibiAttention",
    "BucketAttention",
    "RelativeAttention",
    "RotaryAttention",
    "alibi_slopes",
    "buckets",
]


class RelativeAttention(MultiHeadAttention):
    """The three places where a position can enter attention.

    They are separate methods so that the KV cache can prepare each key once, when it stores it.
    `start` is the position of the first query or key.
    """

    def attend_heads(self, q: Tensor, k: Tensor, v: Tensor, mask: ops.Mask) -> Tensor:
        q, k = self.prepare_queries(q, mask.offset), self.prepare_keys(k, 0)
        return ops.attention(q, k, v, mask, **self.score_terms(q, k.shape[1], mask))

    def prepare_queries(self, q: Tensor, start: Start) -> Tensor:
        return q

    def prepare_keys(self, k: Tensor, start: Start) -> Tensor:
        return k

    def score_terms(self, q: Tensor, keys: int, mask: ops.Mask) -> dict[str, Any]:
        """The `slopes` or the `bias` for `ops.attention`."""
        return {}


class RotaryAttention(RelativeAttention):
    """RoPE (Su et al. 2021): turn each query and key by an angle that grows with its position.

    A dot product sees only the angle between the two, and so only their distance.
    """

    def __init__(self, *arguments: Any, base: float = 10000.0, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.base, self._constants = base, Constants()

    def prepare_queries(self, q: Tensor, start: Start) -> Tensor:
        return self._turned(q, start)

    def prepare_keys(self, k: Tensor, start: Start) -> Tensor:
        return self._turned(k, start)

    def _turned(self, x: Tensor, start: Start) -> Tensor:
        cos, sin = self._constants.rows(x, start, x.shape[1], _turns, self.d_k, self.base)
        return ops.rotate(x, cos, sin)


def _turns(length: int, d: int, base: float) -> np.ndarray:
    """The cosines and sines (2, length, d / 2) of the same angles as the paper's sinusoids."""
    angles = np.arange(length)[:, None] * base ** (-np.arange(0, d, 2) / d)
    return np.stack([np.cos(angles), np.sin(angles)])


class AlibiAttention(RelativeAttention):
    """ALiBi (Press et al. 2022): each head lowers a score by its own slope times the distance."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._constants = Constants()

    def score_terms(self, q: Tensor, keys: int, mask: ops.Mask) -> dict[str, Any]:
        return {"slopes": self._constants.beside(q, alibi_slopes, self.heads)}


def alibi_slopes(heads: int) -> np.ndarray:
    """For 8 heads: 1/2, 1/4, ... 1/256. Heads beyond a power of two take slopes in between."""
    whole = 1 << (heads.bit_length() - 1)
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return 2 ** (-8 * steps / whole)


class BucketAttention(RelativeAttention):
    """T5's (Raffel et al. 2020): each head adds a learned number for each range of distances.

    `table` is (buckets, heads). Several layers may share one.
    """

    def __init__(self, *arguments: Any, table: Tensor, reach: int = 128, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.table, self.reach, self._constants = table, reach, Constants()
        table.is_table = True

    def score_terms(self, q: Tensor, keys: int, mask: ops.Mask) -> dict[str, Any]:
        xp, (rows, end) = backend.array_module(q.data), span(mask.offset, q.shape[1])
        most, count = round_up(max(end, keys)), self.table.shape[0]
        bucket = self._constants.beside(q, buckets, most, count, self.reach, mask.causal)
        ahead = xp.arange(keys) - xp.arange(end)[rows, None]  # (T, S)
        return {"bias": ops.embedding(self.table, bucket[most + ahead]).transpose(2, 0, 1)}


def buckets(most: int, count: int, reach: int, causal: bool) -> np.ndarray:
    """The bucket of a key that is -most, ..., most positions ahead of its query.

    Near keys have a bucket each. Far ones share buckets that widen geometrically up to `reach`.
    Unless attention is causal, half the buckets go to the keys that lie ahead.
    """
    ahead, count = np.arange(-most, most + 1), count if causal else count // 2
    distance, near = np.maximum(-ahead, 0) if causal else abs(ahead), count // 2
    way = np.log(np.maximum(distance, near) / near) / np.log(reach / near)  # 0 at near, 1 at reach
    far = np.minimum(near + (way * (count - near) + 1e-9).astype(int), count - 1)
    return np.where(distance < near, distance, far) + (0 if causal else count * (ahead > 0))
