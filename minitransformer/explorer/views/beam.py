"""The tree of a beam search. It watches the real search, to see which prefixes are extended."""

from typing import Any, cast

import numpy as np

from minitransformer.autograd import no_grad
from minitransformer.backend import Array
from minitransformer.decoding.top_k import top_k
from minitransformer.explorer.example import Example
from minitransformer.explorer.subjects import ALPHA, BEAM, Translation

__all__ = ["beam"]

_Prefix = tuple[int, ...]
_PRUNED = 3  # of each step's losers, the best few are shown


def beam(example: Example) -> dict[str, Any]:
    subject, ids = cast(Translation, example.subject), example.ids
    log_p: dict[_Prefix, float] = {(): 0.0}
    steps: list[list[_Prefix]] = []  # each step's candidates, best first
    extended: set[_Prefix] = set()

    def watched(prefixes: list[_Prefix], parents: list[int]) -> Array:
        scores = step(prefixes, parents)
        tokens, more = (x.tolist() for x in top_k(scores, BEAM + _PRUNED))
        new = {
            (*prefix, token): log_p[prefix] + extra
            for prefix, *row in zip(prefixes, tokens, more, strict=True)
            for token, extra in zip(*row, strict=True)
            if np.isfinite(extra)
        }
        log_p.update(new)
        extended.update(prefixes)
        steps.append(sorted(new, key=lambda prefix: -new[prefix])[: BEAM + _PRUNED])
        return scores

    with no_grad():
        step = subject.step(ids)
        best = tuple(subject.search(ids, watched))

    def node(prefix: _Prefix, place: int) -> dict[str, Any]:
        ended = prefix[-1] == subject.end or len(prefix) >= subject.limit(ids)
        fate = "kept" if prefix in extended else "finished" if ended else "hopeless"
        return {
            "token": subject.spell([prefix[-1]])[0],
            "text": subject.text(ids, list(prefix)),
            "parent": steps[len(prefix) - 2].index(prefix[:-1]) if len(prefix) > 1 else None,
            "log_p": log_p[prefix],
            "fate": fate if place < BEAM else "pruned",
            "best": prefix == best[: len(prefix)],
        }

    tree = [[node(prefix, place) for place, prefix in enumerate(own)] for own in steps]
    return {"alpha": ALPHA, "steps": tree}
