"""What a beam search kept and dropped at each step, in the form that `beam_tree` draws."""

import numpy as np

from course import ours


def steps_of(search, predict, names, beam, limit, pruned=2):
    """Run `search`, and watch which prefixes it asks `predict` about.

    Each step lists the candidates that were kept, and the `pruned` best of the others.
    """
    calls = []

    def watched(prefixes):
        log_p = predict(prefixes)
        calls.append(dict(zip(map(tuple, prefixes.tolist()), log_p, strict=True)))
        return log_p

    search(watched, beam, limit + 1)  # the last call shows what was still live at the limit
    steps, totals, places = [], {(ours.BOS,): 0.0}, beam
    for asked, live in zip(calls[:limit], [*calls[1:], {}], strict=False):
        totals = {
            (*ids, word): totals[ids] + log_p[word]
            for ids, log_p in asked.items()
            for word in range(len(log_p))
        }
        steps.append([])
        for rank, ids in enumerate(sorted(totals, key=totals.get, reverse=True)[: places + pruned]):
            ended = ids[-1] == ours.EOS and rank < places
            state = "finished" if ended else "live" if ids in live else "pruned"
            if np.isfinite(totals[ids]):
                steps[-1].append((tuple(names[i] for i in ids[1:]), totals[ids], state))
        places -= sum(state == "finished" for _, _, state in steps[-1])
    return steps
