"""Checks for chapter 10."""

from functools import partial

import numpy as np

import minitransformer as mt
from course import ours
from course.checking import NO_RETURN, Exercise, Hint


def _sentences(rng):
    words = ["a", "dog", "runs", "sleeps"]
    vocabulary = ours.new_vocabulary([rng.permutation(words).tolist()])
    yield [["a"], ["a", "dog"]], vocabulary
    yield [["a", "zebra", "runs"]], vocabulary
    for lengths in (2, 5, 1), (3, 0, 2, 3):
        yield [rng.choice([*words, "cat"], n).tolist() for n in lengths], vocabulary


def _run_to_ids(answer, sentences, vocabulary):
    size, ids = len(vocabulary), answer(sentences, vocabulary)
    if ids is not None and not (isinstance(ids, np.ndarray) and ids.dtype.kind in "iu"):
        raise Hint(
            "Return a NumPy array of integers, since ids are used as indices. "
            "np.zeros makes floats, but np.full(shape, PAD) makes integers."
        )
    if len(vocabulary) != size:
        raise Hint("It changed the vocabulary. A word that is not in it becomes UNK.")
    return ids


def _ids(sentences, vocabulary, end=(ours.EOS,), unknown=ours.UNK):
    rows = [[vocabulary.get(word, unknown) for word in words] + list(end) for words in sentences]
    width = max(map(len, rows))
    return np.array([row + [ours.PAD] * (width - len(row)) for row in rows])


def _eos_last(sentences, vocabulary):
    return np.pad(_ids(sentences, vocabulary, end=()), [(0, 0), (0, 1)], constant_values=ours.EOS)


def _run_merge(answer, pieces, pair):
    """The lengths of the pieces, which say where the word is cut."""
    merged = answer(list(pieces), pair)
    if not isinstance(merged, list) or not all(isinstance(piece, str) for piece in merged):
        raise Hint("Return a list of strings.")
    if "".join(merged) != "".join(pieces):
        raise Hint(
            f"With the pair {pair}, {pieces} became {merged}, which spells another word. "
            "Move on by two after a merge, and do not lose the last piece."
        )
    return [len(piece) for piece in merged]


def _merged(pieces, pair, count=-1):
    text = "".join(f"[{piece}]" for piece in pieces)
    text = text.replace(f"[{pair[0]}][{pair[1]}]", f"[{pair[0]}{pair[1]}]", count)
    return [len(piece) for piece in text[1:-1].split("][")]


def _adam_cases(rng):
    weight, grad, m = rng.normal(size=(3, 2))
    yield weight, grad, m, rng.uniform(0.1, 1, 2), 3, 0.1
    yield *rng.normal(size=(3, 2, 3)), rng.uniform(0.1, 1, (2, 3)), int(rng.integers(4, 30)), 0.5
    # Epsilon matters only where the gradient is 0, or about as small as epsilon itself.
    yield weight, np.array([0, rng.uniform(1e-9, 3e-9)]), np.zeros(2), np.zeros(2), 1, 0.1


def _adam(weight, grad, m, v, step, rate, **settings):
    w = mt.Tensor(weight, requires_grad=True)
    adam = mt.optim.Adam([w], **settings)
    w.grad, adam.m[...], adam.v[...], adam.steps = grad, m.ravel(), v.ravel(), step - 1
    adam.step(rate)
    return w.data, adam.m.reshape(m.shape), adam.v.reshape(v.shape)


def _dividing_by(denominator, corrected=False):
    """Adam with another denominator, or one that returns its averages bias-corrected."""

    def adam(weight, grad, m, v, step, rate):
        _, m, v = _adam(weight.copy(), grad, m, v, step, rate)
        m_hat, v_hat = m / (1 - 0.9**step), v / (1 - 0.98**step)
        return weight - rate * m_hat / denominator(v_hat), *(
            (m_hat, v_hat) if corrected else (m, v)
        )

    return adam


def _rate(step, D, warmup):
    return mt.optim.paper_rate(step, (D * warmup) ** -0.5, warmup)


def _rate_cases(rng):
    D, warmup = int(rng.integers(8, 512)), int(rng.integers(20, 4000))
    return [(2, 16, 4), (9, 16, 4), *((t, D, warmup) for t in (1, warmup, 3 * warmup))]


def _step_cases(rng):
    model = ours.new_model(7, rng, D=4, layers=1, heads=2)
    moments = {
        w: (rng.normal(size=w.data.shape) / 10, rng.uniform(0.01, 0.1, w.data.shape))
        for w in ours.parameters(model).values()
    }
    batch = [rng.integers(3, 7, (2, length)) for length in (3, 4)]
    return [(batch, model, moments, int(rng.integers(2, 9)), rng.uniform(0.05, 0.2), rng)]


def _run_step(answer, batch, model, moments, t, rate, rng):
    """The loss, then all the weights, all of m and all of v."""
    weights = list(ours.parameters(model).values())
    loss = answer(batch, model, moments, t, rate, rng)
    if loss is None:
        raise Hint(NO_RETURN)
    if hasattr(loss, "grad"):
        raise Hint("Return float(loss.data). A tensor would keep its whole graph in memory.")
    if not all(isinstance(w.data, np.ndarray) and len(moments[w]) == 2 for w in weights):
        raise Hint("adam returns three things: one for w.data, and two for moments[w].")
    states = zip(*((w.data, *moments[w]) for w in weights), strict=True)
    return loss, *(np.concatenate(arrays, axis=None) for arrays in states)


_step = partial(_run_step, ours.train_step)


def _loss_afterwards(batch, model, moments, t, rate, rng):
    _, *state = _step(batch, model, moments, t, rate, rng)
    return ours.batch_loss(*batch, model, rng).data, *state


def _keeping(*parts):
    """A step that leaves these parts of `_run_step`'s result as they were."""

    def step(*case):
        before, after = _run_step(lambda *_: 0.0, *case), _step(*case)
        return tuple((before if i in parts else after)[i] for i in range(4))

    return step


EXERCISES = {
    "to_ids": Exercise(
        cases=_sentences,
        truth=_ids,
        run=_run_to_ids,
        mistakes={
            "Each sentence needs an EOS after its last word.": partial(_ids, end=()),
            "The EOS comes straight after the last word, and the padding after that.": _eos_last,
            "A word that is not in the vocabulary becomes UNK, not PAD.": partial(_ids, unknown=0),
        },
        errors={KeyError: "A word may be missing: vocabulary.get(word, UNK) then gives UNK."},
        otherwise="A row holds a sentence's ids, one EOS, and then PAD up to the longest row.",
    ),
    "merge_pair": Exercise(
        cases=lambda rng: [
            (list("enten"), ("e", "n")),
            (list("aaab"), ("a", "a")),
            (["se", "h", "e", "n", "d"], ("e", "h")),
            (["g", "e", "se", "h", "e", "n", "se"], ("se", "h")),
            (rng.choice(["a", "b", "ab"], 12).tolist(), ("a", "b")),
        ],
        truth=_merged,
        run=_run_merge,
        mistakes={"Merge every occurrence, not only the first.": partial(_merged, count=1)},
        errors={IndexError: "The last piece has no neighbour on its right."},
        otherwise="Compare whole pieces, not their letters, and go from left to right.",
    ),
    "adam": Exercise(
        cases=_adam_cases,
        truth=_adam,
        mistakes={
            "The bias correction is missing. Divide each average by its 1 - beta**step.": (
                lambda weight, grad, m, v, step, rate: _adam(weight, grad, m, v, 10**6, rate)
            ),
            "Return m and v uncorrected, or the next step will correct them again.": (
                _dividing_by(lambda v: v**0.5 + 1e-9, corrected=True)
            ),
            "That goes uphill. Subtract the update.": lambda *case: _adam(*case[:-1], -case[-1]),
            "Divide by the square root of v_hat, not by v_hat.": _dividing_by(lambda v: v + 1e-9),
            "Epsilon is missing. If a weight's gradients have all been 0, it gets 0 / 0, or NaN. "
            "Add 1e-9 to the square root.": _dividing_by(np.sqrt),
            "Add epsilon after taking the square root. Inside the root, it swamps a small "
            "gradient.": _dividing_by(lambda v: (v + 1e-9) ** 0.5),
            "The paper's epsilon is 1e-9, and not the common 1e-8.": partial(_adam, eps=1e-8),
            "The paper's second beta is 0.98, and not the common 0.999.": (
                partial(_adam, betas=(0.9, 0.999))
            ),
        },
        otherwise="Update m and v first. Then correct them, under other names, for the update.",
    ),
    "learning_rate": Exercise(
        cases=_rate_cases,
        truth=_rate,
        mistakes={
            "Take the lower of the two curves. During the warm-up, that is the rising one.": (
                lambda step, D, warmup: (D * step) ** -0.5
            ),
            "After the warm-up the rate must fall. Take the lower of the two curves.": (
                lambda step, D, warmup: step * _rate(1, D, warmup)
            ),
            "The factor D**-0.5 is missing.": lambda step, D, warmup: _rate(step, 1, warmup),
        },
        errors={TypeError: "Write a power with **. For the lower of two numbers, use min(a, b)."},
        otherwise="The two curves should meet at step == warmup.",
        tolerance=1e-9,
    ),
    "train_step": Exercise(
        cases=_step_cases,
        truth=_step,
        run=_run_step,
        mistakes={
            "No weight changed. Store the weight that adam returns in w.data.": _keeping(1),
            "Store adam's m and v in moments[w], or each step forgets the last.": _keeping(2, 3),
            "Pass rng on to batch_loss, or there is no dropout.": (
                lambda *case: _step(*case[:-1], None)
            ),
            "The batch is [source, labels], in that order.": (
                lambda batch, *rest: _step(batch[::-1], *rest)
            ),
            "Return the loss from before the update. One forward pass is enough.": _loss_afterwards,
        },
        errors={
            TypeError: "Call backpropagate(loss) before you read w.grad. `adam` and `float` take "
            "no tensors, so give them w.data and loss.data.",
            AttributeError: "Loop over parameters(model).values(), which are the tensors.",
        },
        otherwise="Call batch_loss once, then backpropagate, then adam for every parameter.",
        in_place=True,
    ),
}
