"""The Transformer of "Attention Is All You Need" in one file, with nothing but NumPy.

    python one_file.py train.en train.de "The dog sees the cat."

This trains on two files of aligned lines, translates held-out lines and yours, and prints BLEU.
In shapes, B is the batch, S and T the source's and target's lengths, D the model's width, H the
heads, d = D / H, and V the vocabulary. `dx` is the gradient of the loss with respect to `x`.
"""

import argparse
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace as Weights  # a holder of named parts, as in w.query.bias

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

PAD, UNK, BOS, EOS = 0, 1, 2, 3  # the ids of padding, an unknown word, and a sentence's two ends
DROPOUT, SMOOTHING, BATCH, WARMUP = 0.1, 0.1, 64, 300
HELD_OUT, MAX_WORDS, MAX_VOCABULARY = 200, 50, 8000

# ---- Autograd (chapter 1) ----


class Tensor:
    """An array that remembers which tensors made it, and how to send its gradient back to them."""

    numbers = count()

    def __init__(self, data: Array, inputs: tuple = (), backward: Callable | None = None) -> None:
        self.data, self.inputs, self.backward, self.grad = data, inputs, backward, None
        self.number = next(Tensor.numbers)  # a tensor made later has a higher number

    def __add__(self, other: "Tensor") -> "Tensor":
        return apply(np.add, add_backward, self, other)

    def __mul__(self, other: "Tensor") -> "Tensor":
        return apply(np.multiply, multiply_backward, self, other)


def apply(forward: Callable, backward: Callable, *inputs: Tensor, **options: object) -> Tensor:
    """Run one op. Both functions take the inputs' arrays; `backward` also takes dy after them."""
    arrays = [x.data for x in inputs]

    def gradients(dy: Array) -> tuple:
        result = backward(*arrays, dy, **options)
        return result if len(inputs) > 1 else (result,)

    return Tensor(forward(*arrays, **options), inputs, gradients)


def multiply_backward(a: Array, b: Array, dy: Array) -> tuple[Array, Array]:
    """da and db for y = a * b, where all three have the same shape."""
    return dy * b, dy * a


def topological_order(loss: Tensor) -> list[Tensor]:
    """`loss` and every tensor that it depends on, once each, and each after its own inputs."""
    found, stack = set(), [loss]
    while stack:
        if (y := stack.pop()) not in found:
            found.add(y)
            stack.extend(y.inputs)
    return sorted(found, key=lambda x: x.number)


def backpropagate(loss: Tensor) -> None:
    """Set every tensor's `grad` afresh. `y.backward(y.grad)` has one gradient for each input."""
    order = topological_order(loss)
    for x in order:
        x.grad = np.zeros_like(x.data)
    loss.grad = np.ones_like(loss.data)
    for y in reversed(order):  # so y.grad is complete before it is passed on
        if y.inputs:
            for x, dx in zip(y.inputs, y.backward(y.grad), strict=True):
                x.grad += dx  # the gradients from a tensor's uses add up


# ---- Ops on arrays (chapter 2), and checking them (chapter 3) ----


def unbroadcast(dy: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of an array of this `shape`, which was broadcast to the shape of dy."""
    dx = dy.sum(tuple(range(dy.ndim - len(shape))))  # the axes that were added in front
    return dx.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def add_backward(a: Array, b: Array, dy: Array) -> tuple[Array, Array]:
    return unbroadcast(dy, np.shape(a)), unbroadcast(dy, np.shape(b))


def matmul_backward(x: Array, weight: Array, dy: Array) -> tuple[Array, Array]:
    """dx and dweight for y = x @ weight, where x is (..., I), weight (I, O) and y (..., O)."""
    x_rows, dy_rows = x.reshape(-1, x.shape[-1]), dy.reshape(-1, dy.shape[-1])
    return (dy_rows @ weight.T).reshape(x.shape), x_rows.T @ dy_rows


def embedding(table: Array, ids: Array) -> Array:
    """Each id's row of the table (V, D), times sqrt(D) as in section 3.4: (B, T) to (B, T, D)."""
    return table[ids] * table.shape[1] ** 0.5


def embedding_backward(table: Array, dy: Array, ids: Array) -> Array:
    """dtable (V, D) for y = embedding(table, ids). An id may occur several times, or never."""
    dtable = np.zeros_like(table)
    np.add.at(dtable, ids, dy * table.shape[1] ** 0.5)
    return dtable


def measured_slope(f: Callable, x: Array, direction: Array, h: float = 1e-6) -> float:
    """How fast f(x) changes as x moves along `direction`, by a central difference of step h."""
    return (f(x + h * direction) - f(x - h * direction)) / (2 * h)


# ---- A plain neural network (chapter 4) ----


def initial_weight(d_in: int, d_out: int, rng: Generator) -> Array:
    """A random (d_in, d_out) matrix with mean 0 and variance 2 / (d_in + d_out), after Glorot."""
    return rng.normal(size=(d_in, d_out)) * (2 / (d_in + d_out)) ** 0.5


def linear(x: Tensor, w: Weights) -> Tensor:
    """x @ w.weight + w.bias, recorded for the backward pass: (..., I) to (..., O)."""
    return apply(np.matmul, matmul_backward, x, w.weight) + w.bias


def relu(x: Array) -> Array:
    """x where it is positive, and 0 elsewhere."""
    return np.maximum(x, 0)


def relu_backward(x: Array, dy: Array) -> Array:
    """dx for y = relu(x). At exactly 0 we take the slope to be 0."""
    return dy * (x > 0)


def feed_forward(x: Tensor, w: Weights) -> Tensor:
    """The linear layer w.widen, a ReLU, and the linear layer w.narrow (section 3.3)."""
    return linear(apply(relu, relu_backward, linear(x, w.widen)), w.narrow)


# ---- Probabilities and the loss (chapter 5) ----


def softmax(s: Array) -> Array:
    """Scores to probabilities, along the last axis. A score may be huge, or -inf."""
    e = np.exp(s - s.max(-1, keepdims=True))  # the largest is exp(0), so nothing overflows
    return e / e.sum(-1, keepdims=True)


def softmax_backward(p: Array, dp: Array) -> Array:
    """ds for p = softmax(s). It is given the result p, and not s."""
    return p * (dp - (dp * p).sum(-1, keepdims=True))


def log_softmax(s: Array) -> Array:
    """log(softmax(s)), which stays finite where the probability rounds to 0."""
    shifted = s - s.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def smoothed_labels(logits: Array, labels: Array, smoothing: float) -> Array:
    """The wanted probabilities q (..., V): the label's one-hot row, mixed with a uniform one."""
    V = logits.shape[-1]
    return (1 - smoothing) * (labels[..., None] == np.arange(V)).astype(
        logits.dtype
    ) + smoothing / V


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> Array:
    """-sum(q * log p), averaged over the labels (...) that are not PAD. logits is (..., V)."""
    losses = -(smoothed_labels(logits, labels, smoothing) * log_softmax(logits)).sum(-1)
    return losses[labels != PAD].mean()


def cross_entropy_backward(logits: Array, dy: Array, labels: Array, smoothing: float) -> Array:
    """dlogits (..., V) for y = cross_entropy(logits, labels, smoothing). dy is one number."""
    real = (labels != PAD)[..., None]
    error = softmax(logits) - smoothed_labels(logits, labels, smoothing)
    return dy * error * real / int(real.sum())


# ---- Attention (chapter 6), its heads, and positions (chapter 7) ----


def padding_mask(ids: Array) -> Array:
    """Ids (B, S) to a mask (B, 1, 1, S) that is True for the keys that are not PAD."""
    return (ids != PAD)[:, None, None, :]


def causal_mask(T: int) -> Array:
    """A mask (T, T) that is True at [i, j] if position i may see position j: itself or earlier."""
    return np.arange(T)[:, None] >= np.arange(T)


def attention_weights(q: Array, k: Array, mask: Array) -> Array:
    """softmax(q k^T / sqrt(d)) (..., T, S), 0 where mask is False, for q (..., T, d)."""
    scores = q @ k.mT / q.shape[-1] ** 0.5  # .mT swaps the last two axes
    return softmax(np.where(mask, scores, -np.inf))


def attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """For each query, the weighted average of the values v (..., S, d) (equation 1)."""
    return attention_weights(q, k, mask) @ v


def attention_backward(q: Array, k: Array, v: Array, dy: Array, mask: Array) -> tuple[Array, ...]:
    """dq, dk and dv for y = attention(q, k, v, mask)."""
    p = attention_weights(q, k, mask)  # (..., T, S)
    ds = softmax_backward(p, dy @ v.mT) / q.shape[-1] ** 0.5  # a hidden key has p = 0, so ds = 0
    return ds @ k, ds.mT @ q, p.mT @ dy


def split_heads(x: Array, heads: int) -> Array:
    """(B, T, D) to (B, H, T, d). Head 0 takes the first d features, head 1 the next, and so on."""
    B, T, D = x.shape
    return x.reshape(B, T, heads, D // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    """(B, H, T, d) to (B, T, D). It undoes split_heads, so each is the other's backward."""
    B, H, T, d = x.shape
    return x.swapaxes(1, 2).reshape(B, T, H * d)


def split(x: Tensor, heads: int) -> Tensor:
    return apply(lambda x: split_heads(x, heads), lambda x, dy: merge_heads(dy), x)


def merge(x: Tensor) -> Tensor:
    return apply(merge_heads, lambda x, dy: split_heads(dy, x.shape[1]), x)


def multi_head_attention(x: Tensor, memory: Tensor, mask: Array, w: Weights) -> Tensor:
    """x (B, T, D) attends to memory (B, S, D). w has query, key, value, output and heads."""
    q = split(linear(x, w.query), w.heads)  # (B, H, T, d)
    k = split(linear(memory, w.key), w.heads)  # (B, H, S, d)
    v = split(linear(memory, w.value), w.heads)
    return linear(merge(apply(attention, attention_backward, q, k, v, mask=mask)), w.output)


def sinusoids(T: int, D: int) -> Array:
    """(T, D): row t is sin(t w_0), cos(t w_0), sin(t w_1), ... with w_i = 10000^(-2i / D)."""
    angles = np.arange(T)[:, None] * 10000.0 ** (-np.arange(0, D, 2) / D)  # (T, D / 2)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(T, D)


# ---- Layer norm, dropout and residual connections (chapter 8) ----


def layer_norm(x: Array, gain: Array, bias: Array, eps: float = 1e-5) -> Array:
    """gain * n + bias, where n = (x - mean) / sqrt(variance + eps) along the last axis."""
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) + bias


def layer_norm_backward(x: Array, gain: Array, bias: Array, dy: Array, eps: float = 1e-5) -> tuple:
    """dx, dgain and dbias for y = layer_norm(x, gain, bias, eps)."""
    r = (x.var(-1, keepdims=True) + eps) ** -0.5
    n, dn = (x - x.mean(-1, keepdims=True)) * r, dy * gain
    # x moves n directly, through the mean, and through the variance.
    dx = r * (dn - dn.mean(-1, keepdims=True) - n * (dn * n).mean(-1, keepdims=True))
    return dx, unbroadcast(dy * n, gain.shape), unbroadcast(dy, bias.shape)


def dropout(x: Tensor, rng: Generator | None, rate: float = DROPOUT) -> Tensor:
    """Zero each entry with probability `rate`, keeping its expected value. No rng, no dropout."""
    if rng is None:
        return x
    keep = rng.random(x.data.shape) >= rate
    return x * Tensor(keep.astype(x.data.dtype) / (1 - rate))


def add_and_norm(x: Tensor, update: Tensor, w: Weights, rng: Generator | None) -> Tensor:
    """The layer norm of x + dropout(update), with w.gain and w.bias (sections 3.1 and 5.4)."""
    return apply(layer_norm, layer_norm_backward, x + dropout(update, rng), w.gain, w.bias)


# ---- The encoder-decoder (chapter 9) ----


def new_model(V: int, rng: Generator, D: int = 64, layers: int = 2, heads: int = 4) -> Weights:
    """Untrained weights. The paper's base model has D = 512, 6 layers and 8 heads."""

    def dense(d_in: int = D, d_out: int = D) -> Weights:
        weight = initial_weight(d_in, d_out, rng)
        return Weights(weight=Tensor(weight), bias=Tensor(np.zeros(d_out)))

    def sublayer(**parts: object) -> Weights:
        norm = Weights(gain=Tensor(np.ones(D)), bias=Tensor(np.zeros(D)))
        return Weights(layer=Weights(**parts), norm=norm)

    def attending() -> Weights:
        return sublayer(query=dense(), key=dense(), value=dense(), output=dense(), heads=heads)

    def layer(**more: Weights) -> Weights:
        two_layers = sublayer(widen=dense(D, 4 * D), narrow=dense(4 * D, D))
        return Weights(self_attention=attending(), **more, feed_forward=two_layers)

    return Weights(
        embedding=Weights(table=Tensor(rng.normal(size=(V, D)) / D**0.5)),
        encoder=[layer() for _ in range(layers)],
        decoder=[layer(cross_attention=attending()) for _ in range(layers)],
    )


def parameters(w: Weights | list, prefix: str = "") -> dict[str, Tensor]:
    """Every tensor in w, under a name such as "encoder.0.feed_forward.norm.gain"."""
    found = {}
    for name, part in enumerate(w) if isinstance(w, list) else vars(w).items():
        if isinstance(part, Tensor):
            found[f"{prefix}{name}"] = part
        elif isinstance(part, Weights | list):
            found |= parameters(part, f"{prefix}{name}.")
    return found


def embed(ids: Array, model: Weights, rng: Generator | None) -> Tensor:
    x = apply(embedding, embedding_backward, model.embedding.table, ids=ids)  # (B, T, D)
    return dropout(x + Tensor(sinusoids(*x.data.shape[1:]).astype(x.data.dtype)), rng)


def encode(source: Array, model: Weights, rng: Generator | None = None) -> Tensor:
    """Ids (B, S) to the memory (B, S, D). Each layer has self_attention, then feed_forward."""
    x, mask = embed(source, model, rng), padding_mask(source)
    for w in model.encoder:
        update = multi_head_attention(x, x, mask, w.self_attention.layer)
        x = add_and_norm(x, update, w.self_attention.norm, rng)
        x = add_and_norm(x, feed_forward(x, w.feed_forward.layer), w.feed_forward.norm, rng)
    return x


def decode(
    target: Array, memory: Tensor, source: Array, model: Weights, rng: Generator | None = None
) -> Tensor:
    """Ids (B, T) to states (B, T, D). A layer has self_attention, cross_attention, feed_forward."""
    x, mask = embed(target, model, rng), causal_mask(target.shape[1])
    for w in model.decoder:
        update = multi_head_attention(x, x, mask, w.self_attention.layer)
        x = add_and_norm(x, update, w.self_attention.norm, rng)
        update = multi_head_attention(x, memory, padding_mask(source), w.cross_attention.layer)
        x = add_and_norm(x, update, w.cross_attention.norm, rng)
        x = add_and_norm(x, feed_forward(x, w.feed_forward.layer), w.feed_forward.norm, rng)
    return x


def to_logits(states: Tensor, model: Weights) -> Tensor:
    """A word's score is the dot product of its embedding with the state: (..., D) to (..., V)."""
    transposed = apply(np.transpose, lambda table, dy: dy.T, model.embedding.table)
    return apply(np.matmul, matmul_backward, states, transposed)


def shift_right(labels: Array) -> Array:
    """The decoder's input (B, T) for teacher forcing: BOS, then all labels but the last."""
    return np.concatenate([np.full_like(labels[:, :1], BOS), labels[:, :-1]], axis=1)


def batch_loss(source: Array, labels: Array, model: Weights, rng: Generator | None) -> Tensor:
    """The cross-entropy, with SMOOTHING, of predicting labels (B, T) from source (B, S)."""
    states = decode(shift_right(labels), encode(source, model, rng), source, model, rng)
    logits = to_logits(states, model)
    return apply(cross_entropy, cross_entropy_backward, logits, labels=labels, smoothing=SMOOTHING)


# ---- Training (chapter 10) ----


def words_of(line: str) -> list[str]:
    return re.findall(r'[.,!?;:"()]|[^\s.,!?;:"()]+', unicodedata.normalize("NFC", line))


def new_vocabulary(sentences: list[list[str]]) -> dict[str, int]:
    counts = Counter(word for words in sentences for word in words)
    words = [word for word, _ in counts.most_common(MAX_VOCABULARY)]
    return {word: i for i, word in enumerate(["(pad)", "(unknown)", "(start)", "(end)", *words])}


def to_ids(sentences: list[list[str]], vocabulary: dict[str, int]) -> Array:
    """(B, longest + 1): in each row a sentence's ids, with UNK for a new word, then EOS and PAD."""
    ids = np.full((len(sentences), max(map(len, sentences)) + 1), PAD)
    for row, words in zip(ids, sentences, strict=True):
        row[: len(words) + 1] = [vocabulary.get(word, UNK) for word in words] + [EOS]
    return ids


def adam(weight: Array, grad: Array, m: Array, v: Array, step: int, rate: float) -> tuple:
    """The new weight, m and v. The betas are 0.9 and 0.98, eps is 1e-9, and step counts from 1."""
    m = 0.9 * m + 0.1 * grad  # momentum: a moving average of the gradient
    v = 0.98 * v + 0.02 * grad**2  # and of its square
    m_hat, v_hat = m / (1 - 0.9**step), v / (1 - 0.98**step)  # both began at 0: correct that bias
    return weight - rate * m_hat / (np.sqrt(v_hat) + 1e-9), m, v


def learning_rate(step: int, D: int, warmup: int) -> float:
    """Equation 3: it rises linearly for `warmup` steps, and then falls as 1 / sqrt(step)."""
    return D**-0.5 * min(step**-0.5, step * warmup**-1.5)


def train(pairs: list, vocabulary: dict, model: Weights, steps: int, rng: Generator) -> list[float]:
    weights, losses = list(parameters(model).values()), []
    for w in weights:
        w.data = w.data.astype(np.float32)  # precise enough to train, and faster than float64
    moments = {w: (np.zeros_like(w.data), np.zeros_like(w.data)) for w in weights}
    for step in range(1, steps + 1):
        sources, targets = zip(*(pairs[i] for i in rng.choice(len(pairs), BATCH)), strict=True)
        loss = batch_loss(to_ids(sources, vocabulary), to_ids(targets, vocabulary), model, rng)
        backpropagate(loss)
        rate = learning_rate(step, model.embedding.table.data.shape[1], WARMUP)
        for w in weights:
            w.data, *moments[w] = adam(w.data, w.grad, *moments[w], step, rate)
        losses.append(float(loss.data))
        if step % 100 == 0:
            print(f"step {step}: loss {np.mean(losses[-100:]):.3f}", flush=True)
    return losses


# ---- Translating and scoring (chapter 11) ----


def beam_search(predict: Callable, beam: int, limit: int, alpha: float = 0.6) -> list[int]:
    """The best ids that end in EOS, without BOS or EOS. See chapter 11 for the rules."""
    live, finished = [(0.0, [BOS])], []  # each is a log-probability and its ids
    for length in range(1, limit + 1):
        log_p = predict(np.array([ids for _, ids in live]))  # (n, length) to (n, V)
        totals = np.array([total for total, _ in live])[:, None] + log_p
        best = zip(*np.unravel_index(np.argsort(-totals, None)[:beam], totals.shape), strict=True)
        grown = [(totals[row, word], [*live[row][1], int(word)]) for row, word in best]
        penalty = ((5 + length) / 6) ** alpha  # or short translations would always win
        finished += [(total / penalty, ids[:-1]) for total, ids in grown if ids[-1] == EOS]
        live = [(total, ids) for total, ids in grown if ids[-1] != EOS]
        if not live:
            break
    return max(finished or live)[1][1:]


def translate(words: list[str], vocabulary: dict, model: Weights, beam: int = 4) -> list[str]:
    source, names = to_ids([words], vocabulary), list(vocabulary)
    memory = encode(source, model)

    def predict(prefixes: Array) -> Array:
        states = decode(prefixes, memory, source, model)  # the one memory is broadcast to all
        return log_softmax(to_logits(states, model).data[:, -1])

    return [names[i] for i in beam_search(predict, beam, limit=2 * len(words) + 5)]


def ngrams(words: list[str], n: int) -> Counter:
    """How often each run of n words occurs. The keys are tuples."""
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def bleu(outputs: list[list[str]], references: list[list[str]]) -> float:
    """Corpus BLEU from 0 to 100, on 1-grams to 4-grams. It is 0 if any of those has no match."""
    pairs, product = list(zip(outputs, references, strict=True)), 1.0
    for n in (1, 2, 3, 4):
        matched = sum((ngrams(out, n) & ngrams(ref, n)).total() for out, ref in pairs)
        if matched == 0:
            return 0.0
        product *= matched / sum(ngrams(out, n).total() for out in outputs)
    brevity = min(1.0, np.exp(1 - sum(map(len, references)) / sum(map(len, outputs))))
    return 100 * brevity * product**0.25


def read_pairs(source: str, target: str) -> list[tuple[list[str], list[str]]]:
    with open(source, encoding="utf-8-sig") as left, open(target, encoding="utf-8-sig") as right:
        sources, targets = [list(map(words_of, file)) for file in (left, right)]
    if len(sources) != len(targets):
        raise ValueError(f"they have {len(sources)} and {len(targets)} lines")
    usable = [
        p for p in zip(sources, targets, strict=True) if all(0 < len(s) <= MAX_WORDS for s in p)
    ]
    pairs = list({tuple(pair[0]): pair for pair in usable}.values())  # or a held-out one is seen
    if len(pairs) < 2 * HELD_OUT:
        raise ValueError(f"{2 * HELD_OUT} different pairs of 1 to {MAX_WORDS} words are needed")
    print(f"Using {len(pairs)} of {len(sources)} pairs: none empty, repeated or too long.")
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, metavar="FILE", help="source and target, in UTF-8")
    parser.add_argument("sentences", nargs="*", help="your own, to translate at the end")
    parser.add_argument("--steps", type=int, default=1000)
    args, rng = parser.parse_intermixed_args(), np.random.default_rng(0)
    try:
        pairs = read_pairs(*args.files)
    except (OSError, ValueError) as error:
        parser.error(f"cannot train on {' and '.join(args.files)}: {error}")
    rng.shuffle(pairs)
    held_out, pairs = pairs[:HELD_OUT], pairs[HELD_OUT:]
    vocabulary = new_vocabulary([words for pair in pairs for words in pair])
    model = new_model(len(vocabulary), rng)
    train(pairs, vocabulary, model, args.steps, rng)
    outputs = [translate(source, vocabulary, model) for source, _ in held_out]
    for words in [source for source, _ in held_out[:3]] + list(map(words_of, args.sentences)):
        print(*words, "->", *translate(words, vocabulary, model))
    print(f"BLEU {bleu(outputs, [target for _, target in held_out]):.1f}")


if __name__ == "__main__":
    main()
