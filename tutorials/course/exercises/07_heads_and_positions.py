"""Checks for chapter 7."""

import numpy as np

import minitransformer as mt
from course import ours
from course.checking import Exercise, Hint

SIZES = [(1, 3, 2, 2), (2, 5, 3, 4), (3, 3, 3, 3), (2, 4, 1, 5)]  # B, T, H and d
LAYERS = ("query", "key", "value", "output")


def _layer_inputs(rng):
    """Cross-attention with equal and unequal lengths, and self-attention."""

    def tensor(*shape):
        return ours.Tensor(rng.normal(size=shape) / 2)

    for T, S, D, H in [(3, 3, 4, 2), (2, 5, 6, 3), (4, None, 4, 1)]:
        layers = {name: ours.Weights(weight=tensor(D, D), bias=tensor(D)) for name in LAYERS}
        x = tensor(2, T, D)
        if S is None:
            memory, mask = x, np.tri(T, dtype=bool)
        else:
            memory, mask = tensor(2, S, D), np.arange(S) < np.array([S, 2])[:, None, None, None]
        yield x, memory, mask, ours.Weights(**layers, heads=H)


def _observed(layer, x, memory, mask, w):
    """The layer's result, and the gradients that it sends to its inputs and weights."""
    y = layer(x, memory, mask, w)
    if y is None:
        return None
    if not isinstance(y, ours.Tensor):
        raise Hint("It should return a Tensor, so that gradients can flow back through it.")
    dy = np.random.default_rng(0).normal(size=y.data.shape)
    ours.backpropagate(y * ours.Tensor(dy))
    tensors = [x, memory, *ours.parameters(w).values()]
    grads = [np.zeros(t.data.shape) if t.grad is None else t.grad for t in tensors]
    return y.data, np.concatenate([grad.ravel() for grad in grads])


def _run_layer(answer, x, memory, mask, w):
    observed = _observed(answer, x, memory, mask, w)
    if observed is not None and any(t.grad is None for t in (x, memory, w.query.weight)):
        y, right = observed[0], _layer()(x, memory, mask, w)[0]
        if y.shape == right.shape and np.allclose(y, right):
            raise Hint(
                "The result is right, but its gradient does not reach every input. Taking .data "
                "leaves the graph. Use linear, split, merge and apply, which record each step."
            )
    return observed


def _layer(keys="memory", values="memory", heads=None, masked=True, output=True, one_layer=False):
    """Multi-head attention, with a switch for each usual mistake."""

    def layer(x, memory, mask, w):
        inputs = {"x": x, "memory": memory}
        parts = [w.query] * 3 if one_layer else [w.query, w.key, w.value]
        q, k, v = (
            ours.split(ours.linear(source, part), heads or w.heads)
            for source, part in zip([x, inputs[keys], inputs[values]], parts, strict=True)
        )
        y = ours.apply(ours.attention, ours.attention_backward, q, k, v, mask=mask | (not masked))
        return ours.linear(ours.merge(y), w.output) if output else ours.merge(y)

    return lambda *case: _observed(layer, *case)


def _waves(T, D, exponents):
    angles = np.arange(T)[:, None] * 10000.0 ** (-exponents / D)
    return np.where(np.arange(D) % 2, np.cos(angles), np.sin(angles))


EXERCISES = {
    "split_heads": Exercise(
        cases=lambda rng: [(rng.normal(size=(B, T, H * d)), H) for B, T, H, d in SIZES],
        truth=lambda x, H: np.stack(np.split(x, H, axis=-1), axis=1),
        mistakes={
            "The shape is right, but reshape alone gives each head pieces of the wrong tokens. "
            "Reshape to (B, T, H, d) first, and then swap two axes.": (
                lambda x, H: x.reshape(len(x), H, x.shape[1], -1)
            ),
            "That is (B, T, H, d), which is halfway. Swap the axes T and H.": (
                lambda x, H: x.reshape(*x.shape[:2], H, -1)
            ),
            "Your heads take turns at the features. Head 0 should take the first d of them, "
            "so reshape the last axis to (H, d), not (d, H).": (
                lambda x, H: np.stack([x[..., head::H] for head in range(H)], axis=1)
            ),
        },
        errors={TypeError: "A size must be a whole number, so divide with //, not /."},
        otherwise="Go by way of (B, T, H, d), where d = D // H. x.reshape(...) and "
        "x.swapaxes(...) each return another array, and leave x as it is.",
    ),
    "merge_heads": Exercise(
        cases=lambda rng: [(rng.normal(size=(B, H, T, d)),) for B, T, H, d in SIZES],
        truth=lambda x: np.concatenate([x[:, head] for head in range(x.shape[1])], axis=-1),
        mistakes={
            "The shape is right, but reshape alone mixes different tokens together. "
            "Swap two axes first, so that a token's heads lie side by side.": (
                lambda x: x.reshape(len(x), x.shape[2], -1)
            ),
            "That is (B, T, H, d), which is halfway. Join the last two axes with reshape.": (
                lambda x: x.swapaxes(1, 2)
            ),
        },
        otherwise="Undo the two steps of split_heads, the last one first.",
    ),
    "multi_head_attention": Exercise(
        cases=_layer_inputs,
        truth=_layer(),
        run=_run_layer,
        mistakes={
            "The keys and values come from x. Both should come from memory.": (
                _layer(keys="x", values="x")
            ),
            "The keys come from x. Like the values, they should come from memory.": (
                _layer(keys="x")
            ),
            "The values come from x. Like the keys, they should come from memory.": (
                _layer(values="x")
            ),
            "The mask is ignored. Give it to apply as mask=mask.": _layer(masked=False),
            "That is a single wide head. Split q, k and v into w.heads heads.": _layer(heads=1),
            "The last step is missing: the merged heads go through the layer w.output.": (
                _layer(output=False)
            ),
            "w.query makes the keys and values too. They have layers of their own.": (
                _layer(one_layer=True)
            ),
        },
        errors=dict.fromkeys(
            (AttributeError, TypeError),
            "x and memory are tensors, so use split and merge, not split_heads and merge_heads. "
            "Run attention through apply, with the mask as the keyword mask=mask.",
        ),
        otherwise="Make q from x, and k and v from memory. Split all three, apply attention, "
        "merge, and finish with w.output.",
    ),
    "sinusoids": Exercise(
        cases=lambda rng: [
            (3, 4),
            (3, 8),
            (6, 6),
            (1, 2),
            (rng.integers(7, 60), 2 * rng.integers(4, 33)),
        ],
        truth=mt.nn.sinusoids,
        mistakes={
            "Some programs put all the sines first. The paper alternates sine and cosine.": (
                lambda T, D: mt.nn.sinusoids(T, D)[:, [*range(0, D, 2), *range(1, D, 2)]]
            ),
            "Sine and cosine have changed places. Feature 0 is a sine.": (
                lambda T, D: mt.nn.sinusoids(T, D)[:, np.arange(D) ^ 1]
            ),
            "Features 2i and 2i + 1 should share one frequency.": (
                lambda T, D: _waves(T, D, np.arange(D))
            ),
            "The exponent is -2i / D, where i numbers the pairs. Yours lacks the 2.": (
                lambda T, D: _waves(T, D, np.arange(D) // 2)
            ),
            "The exponent is twice what it should be. In -2i / D, i is 0, 1, 2 and so on.": (
                lambda T, D: _waves(T, D, np.arange(D) // 2 * 4)
            ),
            "The exponent has lost its minus sign. Later pairs should turn more slowly.": (
                lambda T, D: _waves(T, D, np.arange(D) // 2 * -2)
            ),
            "Positions count from 0, not from 1.": lambda T, D: mt.nn.sinusoids(T + 1, D)[1:],
        },
        errors={TypeError: "A power is written **, not ^. A size must be whole, as D // 2 is."},
        otherwise="Make angles (T, D / 2), and fill table[:, 0::2] and table[:, 1::2] from them.",
    ),
}
