"""Checks for chapter 10."""

import minitransformer as mt
from course.checking import Exercise, Hint


def _run_merge(answer, pieces, pair):
    """The lengths of the pieces, which say where the word is cut."""
    merged = answer(list(pieces), pair)
    if not isinstance(merged, list) or not all(isinstance(piece, str) for piece in merged):
        raise Hint("Return a list of strings.")
    if "".join(merged) != "".join(pieces):
        raise Hint(
            f"{pieces} became {merged}, which spells another word. "
            "Move on by two after a merge, and do not lose the last piece."
        )
    return [len(piece) for piece in merged]


def _merged(pieces, pair, count=-1):
    text = "".join(f"[{piece}]" for piece in pieces)
    text = text.replace(f"[{pair[0]}][{pair[1]}]", f"[{pair[0]}{pair[1]}]", count)
    return [len(piece) for piece in text[1:-1].split("][")]


def _adam(w, g, m, v, t, rate):
    weights = mt.Tensor(w, requires_grad=True)
    adam = mt.optim.Adam([weights])
    weights.grad, adam.m[...], adam.v[...], adam.steps = g, m, v, t - 1
    adam.step(rate)
    return weights.data, adam.m, adam.v


def _corrected(w, g, m, v, t, rate):
    _, m, v = _adam(w, g, m, v, t, rate)
    return 0, m / (1 - 0.9**t), v / (1 - 0.98**t)


def _rate(step, D, warmup):
    return mt.optim.paper_rate(step, (D * warmup) ** -0.5, warmup)


EXERCISES = {
    "merge": Exercise(
        cases=lambda rng: [
            (list("enten"), ("e", "n")),
            (list("aaab"), ("a", "a")),
            (["se", "h", "e", "n", "d"], ("e", "h")),
        ],
        truth=_merged,
        run=_run_merge,
        mistakes={"Merge every occurrence, not only the first.": lambda *case: _merged(*case, 1)},
        errors={IndexError: "The last piece has no neighbour on its right."},
        otherwise="(These are the pieces' lengths.) Compare whole pieces, not their letters.",
    ),
    "adam_step": Exercise(
        cases=lambda rng: [(*rng.normal(size=(3, 4)), rng.uniform(0.1, 1, 4), 3, 0.1)],
        truth=_adam,
        mistakes={
            "The averages started at 0. Divide each by its 1 - beta**t before you use it.": (
                lambda w, g, m, v, t, rate: _adam(w, g, m, v, 10**6, rate)
            ),
            "Return m and v uncorrected, or the next step will correct them again.": _corrected,
            "That goes uphill. Subtract the step.": (
                lambda w, g, m, v, t, rate: _adam(w, g, m, v, t, -rate)
            ),
        },
        otherwise="Update m and v first, with 0.9 and 0.98, and use the new ones for w.",
    ),
    "paper_schedule": Exercise(
        cases=lambda rng: [(step, 64, 100) for step in (1, 50, 100, 400)],
        truth=_rate,
        mistakes={
            "Take the lower of the two curves: the rising one, then the falling one.": (
                lambda step, D, warmup: (D * step) ** -0.5
            ),
            "The factor D**-0.5 is missing.": lambda step, D, warmup: _rate(step, 1, warmup),
        },
        otherwise="The two curves should meet at step == warmup.",
        tolerance=1e-9,
    ),
}
