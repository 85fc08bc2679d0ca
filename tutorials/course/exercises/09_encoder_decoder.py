"""Checks for chapter 9."""

import copy

import numpy as np

import minitransformer as mt
from course import ours
from course.checking import Exercise, Hint
from course.exercises.wiring import data_of, run_beside, values

V, D = 12, 8
PASS_RNG = "Pass the rng on to embed and to every add_and_norm, and add no dropout of your own."
WEIGHTS = "Each sublayer, such as w.feed_forward, has two parts: .layer and .norm."


def _model(rng, layers):
    """Every gain and bias is random too, so that no norm can stand in for another."""
    model = ours.new_model(V, rng, D, layers, heads=2)
    for tensor in ours.parameters(model).values():
        if tensor.data.ndim == 1:
            tensor.data += 0.3 * rng.normal(size=tensor.data.shape)
    return model


def _sentences(rng, B, length):
    """Each ends in EOS. The first fills its row, and the others are padded."""
    lengths = [length - 1, *rng.integers(1, length - 1, B - 1)]
    words = [rng.integers(4, V, n) for n in lengths]
    return mt.Batch.of(words, words).source.astype(int)


def _settings(rng):
    """B, S, T, a model, and the rng if any. Equal sizes come first, where a wrong mask fits."""
    deep = _model(rng, 2)
    return [(3, 3, 3, _model(rng, 1), []), (2, 5, 4, deep, []), (2, 5, 4, deep, rng.spawn(1))]


def _encode_cases(rng):
    for B, S, _, model, noise in _settings(rng):
        yield _sentences(rng, B, S), model, *noise


def _decode_cases(rng):
    """The targets have no padding, since what a decoder makes of that does not matter."""
    for B, S, T, model, noise in _settings(rng):
        memory = ours.Tensor(rng.normal(size=(B, S, D)))
        yield rng.integers(4, V, (B, T)), memory, _sentences(rng, B, S), model, *noise


def _loss_cases(rng):
    for B, S, T, model, noise in _settings(rng):
        yield _sentences(rng, B, S), _sentences(rng, B, T), model, noise[0] if noise else None


def _moved(before, after):
    """For each position (B, T), whether its vector changed. NaN does not count as a change."""
    return (abs(before - after) > 1e-9).any(-1)


def _try_encode(answer, source, model, *rng):
    if not rng and (states := values(answer(source, model))).shape == (*source.shape, D):
        other = copy.deepcopy(model)
        other.embedding.table.data[ours.PAD] += np.arange(D)
        if _moved(states, answer(source, other).data)[source != ours.PAD].any():
            raise Hint(
                "The encoder does not hide the source's padding: real tokens attend to PAD. "
                "Its mask is padding_mask(source)."
            )
    return run_beside(ours.encode, PASS_RNG)(answer, source, model, *rng)


def _try_decode(answer, target, memory, source, model, *rng):
    def states(target=target, change=0):
        return values(answer(target, ours.Tensor(memory.data + change), source, model))

    if not rng and (usual := states()).shape == (*target.shape, D):
        other_ending = np.column_stack([target[:, :-1], np.full(len(target), ours.UNK)])
        if _moved(usual, states(other_ending))[:, :-1].any():
            raise Hint(
                "The causal mask leaks: changing the last target token changed an earlier state, "
                "so the decoder could copy its answers. Self-attention needs causal_mask(T), "
                "and cross-attention takes only its queries from the target."
            )
        if _moved(usual, states(change=(source == ours.PAD)[..., None] * np.arange(D))).any():
            raise Hint(
                "The decoder does not hide the source's padding: it reads the memory at PAD. "
                "Cross-attention needs padding_mask(source)."
            )
        if np.isfinite(usual).all() and not _moved(usual, states(change=np.arange(D))).any():
            raise Hint(
                "The result does not depend on the memory. "
                "Cross-attention takes its keys and values from there."
            )
    return run_beside(ours.decode, PASS_RNG)(answer, target, memory, source, model, *rng)


def _altered(name, change):
    """Our `encode` or `decode`, on a model whose stack of layers has been through `change`."""

    def mistake(*arguments):
        model = arguments[-1]
        stack = getattr(model, f"{name}r")
        stack[:] = change(stack)
        return getattr(ours, name)(*arguments).data

    return mistake


def _with_one_norm(stack):
    for w in stack:
        for sublayer in vars(w).values():
            sublayer.norm = w.self_attention.norm
    return stack


def _with_one_attention(stack):
    for w in stack:
        w.cross_attention.layer = w.self_attention.layer
    return stack


def _with_a_borrowed_norm(stack):
    for w in stack:
        w.cross_attention.norm = w.self_attention.norm
    return stack


def _stack_mistakes(name):
    return {
        "Only the first layer ran. Is the `return` inside the loop?": (
            _altered(name, lambda stack: stack[:1])
        ),
        "Only the last layer counts. Each layer must start from the result of the one before.": (
            _altered(name, lambda stack: stack[-1:])
        ),
        "Each sublayer has a norm of its own, such as w.feed_forward.norm.": (
            _altered(name, _with_one_norm)
        ),
    }


def _loss(read=ours.shift_right, smoothing=ours.SMOOTHING):
    def loss(source, labels, model, rng):
        states = ours.decode(read(labels), ours.encode(source, model), source, model)
        return ours.cross_entropy(ours.to_logits(states, model).data, labels, smoothing)

    return loss


def _labels(rng):
    return [(_sentences(rng, B, T),) for B, T in [(1, 4), (3, 3), (2, 5)]] + [(np.array([[3]]),)]


def _try_shift(answer, labels):
    result = answer(labels)
    if isinstance(result, np.ndarray) and result.dtype.kind == "f":
        raise Hint(
            "Ids must be integers, to pick rows of the table. np.zeros and np.ones give floats."
        )
    return result


EXERCISES = {
    "encode": Exercise(
        cases=_encode_cases,
        run=_try_encode,
        truth=data_of(ours.encode),
        mistakes=_stack_mistakes("encode"),
        errors={AttributeError: WEIGHTS},
        otherwise="Embed. Then in each layer: self-attention, add_and_norm, feed-forward, "
        "add_and_norm. Each sublayer reads the latest x.",
    ),
    "shift_right": Exercise(
        cases=_labels,
        run=_try_shift,
        truth=lambda labels: np.array([[ours.BOS, *row[:-1]] for row in labels]),
        mistakes={
            "The last label has come round to the front. The decoder starts from BOS.": (
                lambda labels: np.roll(labels, 1, axis=1)
            ),
            "Drop the last label: nothing follows it, so the decoder never reads it.": (
                lambda labels: np.insert(labels, 0, ours.BOS, axis=1)
            ),
            "That replaces the first label and moves nothing, so the decoder reads its answers.": (
                lambda labels: np.insert(labels[:, 1:], 0, ours.BOS, axis=1)
            ),
        },
        otherwise="Column 0 is BOS, and column t holds the labels of column t - 1.",
    ),
    "decode": Exercise(
        cases=_decode_cases,
        run=_try_decode,
        truth=data_of(ours.decode),
        mistakes=_stack_mistakes("decode")
        | {
            "Cross-attention has weights of its own, in w.cross_attention.layer.": (
                _altered("decode", _with_one_attention)
            ),
            "Cross-attention has a norm of its own, in w.cross_attention.norm.": (
                _altered("decode", _with_a_borrowed_norm)
            ),
            "`target` is shifted already. Embed it as it is.": (
                lambda target, *rest: ours.decode(ours.shift_right(target), *rest).data
            ),
        },
        errors={
            AttributeError: WEIGHTS,
            ValueError: "Check the sizes: self-attention has T keys, and cross-attention has S.",
        },
        otherwise="Embed the target. Then in each layer: self-attention, cross-attention and "
        "feed-forward, each followed by add_and_norm. Each sublayer reads the latest x.",
    ),
    "batch_loss": Exercise(
        cases=_loss_cases,
        run=run_beside(ours.batch_loss, "Pass the rng on to both encode and decode."),
        truth=data_of(ours.batch_loss),
        mistakes={
            "The decoder is reading the very labels that it should predict. Shift them first.": (
                _loss(read=lambda labels: labels)
            ),
            "That loss has no label smoothing. Pass smoothing=SMOOTHING.": _loss(smoothing=0),
            "Only the decoder's input is shifted. Score the logits against the labels as given.": (
                lambda source, labels, *rest: _loss(read=lambda labels: labels)(
                    source, ours.shift_right(labels), *rest
                )
            ),
        },
        errors={
            AttributeError: "`apply` takes tensors by position, and all else by keyword: "
            "labels=labels, smoothing=SMOOTHING."
        },
        otherwise="Encode, decode the shifted labels, call to_logits, and apply cross_entropy.",
    ),
}
