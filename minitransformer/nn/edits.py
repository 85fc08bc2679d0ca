"""Noticing an edit to the source of a method that a fused form would skip.

Nothing here needs changing for an experiment: an edited method simply runs as you wrote it. To make
an edit fast again, make the same change in the fused form, and put the new checksum in this table.
"""

import inspect
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

__all__ = ["CHECKSUMS", "checksum", "is_edited"]

CHECKSUMS = {
    "BERT.forward": 750314589,
    "BERT.logits": 1767697163,
    "Dropout.forward": 4182015295,
    "Embedding.scores": 2324038499,
    "FeedForward.forward": 2666237454,
    "GPT.forward": 1326894123,
    "GPT.logits": 1579951871,
    "GPT.loss": 2041273575,
    "LayerNorm.forward": 3250693529,
    "Linear.forward": 3973178032,
    "Marian.logits": 1581934035,
    "MultiHeadAttention.attend_heads": 2973003623,
    "MultiHeadAttention.forward": 1952284756,
    "PostNorm.forward": 3887814205,
    "PreNorm.forward": 1311843797,
    "RelativeAttention.attend_heads": 1154073512,
    "Transformer.forward": 3673828895,
    "Transformer.logits": 3676536481,
    "Transformer.loss": 2902500864,
    "UntiedEmbedding.scores": 1027490032,
}


@cache
def is_edited(method: Callable[..., Any]) -> bool:
    try:
        return (
            method.__qualname__ in CHECKSUMS and checksum(method) != CHECKSUMS[method.__qualname__]
        )
    except OSError:  # installed without its source, so nobody has edited that
        return False


def checksum(method: Callable[..., Any]) -> int:
    return zlib.crc32(inspect.getsource(method).encode())
