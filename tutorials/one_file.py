"""The Transformer of "Attention Is All You Need" in one file, with nothing but NumPy.

To train, translate and print held-out BLEU: python one_file.py train.en train.de "The dog sleeps."
In shapes, B is the batch, S and T the source's and target's lengths, D the model's width, H the
heads, d = D / H, and V the vocabulary. `dx` is the gradient of the loss with respect to `x`."""

import argparse
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from types import SimpleNamespace as Weights  # a holder of named parts, as in w.query.bias

if __name__ == "__main__":  # with matrices this small, threads mostly wait for one another
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
import numpy as np

PAD, UNK, BOS, EOS = 0, 1, 2, 3  # the ids of padding, an unknown word, and a sentence's two ends
DROPOUT, SMOOTHING, BATCH, WARMUP = 0.1, 0.1, 32, 100
HELD_OUT, MAX_WORDS, MAX_VOCABULARY = 200, 50, 8000
Array, Rng = np.ndarray, np.random.Generator | None  # an rng of None turns dropout off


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


# ---- The layers, the loss and the model (chapters 4 to 9) ----
def initial_weight(d_in: int, d_out: int, rng: Rng) -> Array:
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
    """q, shaped like logits (..., V): each label's one-hot row, with `smoothing` spread over V."""
    V = logits.shape[-1]
    one_hot = (labels[..., None] == np.arange(V)).astype(logits.dtype)
    return (1 - smoothing) * one_hot + smoothing / V


def cross_entropy(logits: Array, labels: Array, smoothing: float) -> Array:
    """-sum(q * log p), averaged over the labels (...) that are not PAD. logits is (..., V)."""
    losses = -(smoothed_labels(logits, labels, smoothing) * log_softmax(logits)).sum(-1)
    return losses[labels != PAD].mean()


def cross_entropy_backward(logits: Array, dy: Array, labels: Array, smoothing: float) -> Array:
    """dlogits (..., V) for y = cross_entropy(logits, labels, smoothing). dy is one number."""
    real = (labels != PAD)[..., None]
    error = softmax(logits) - smoothed_labels(logits, labels, smoothing)
    return dy * error * real / int(real.sum())


def padding_mask(ids: Array) -> Array:
    """Ids (B, S) to a mask (B, 1, 1, S) that is True for the keys that are not PAD."""
    return (ids != PAD)[:, None, None, :]


def causal_mask(T: int) -> Array:
    """A mask (T, T) that is True at [i, j] if position i may see position j: itself or earlier."""
    return np.arange(T)[:, None] >= np.arange(T)


def attention_weights(q: Array, k: Array, mask: Array) -> Array:
    """softmax(q k^T / sqrt(d)) for q (..., T, d) and k (..., S, d), with 0 where mask is False."""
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


def dropout(x: Tensor, rng: Rng, rate: float = DROPOUT) -> Tensor:
    """Zero entries with probability `rate`; keep dtype and expected value. No rng, no dropout."""
    if rng is None:
        return x
    keep = rng.random(x.data.shape) >= rate
    return x * Tensor(keep.astype(x.data.dtype) / (1 - rate))


def add_and_norm(x: Tensor, update: Tensor, w: Weights, rng: Rng) -> Tensor:
    """The layer norm of x + dropout(update), with w.gain and w.bias (sections 3.1 and 5.4)."""
    return apply(layer_norm, layer_norm_backward, x + dropout(update, rng), w.gain, w.bias)


def new_model(V: int, rng: Rng, D: int = 64, layers: int = 2, heads: int = 4) -> Weights:
    """Untrained weights; each sublayer has a .layer and a .norm. The paper's sizes: 512, 6, 8."""

    def dense(rows: int = D, cols: int = D) -> Weights:
        return Weights(weight=Tensor(initial_weight(rows, cols, rng)), bias=Tensor(np.zeros(cols)))

    def sublayer(**parts: object) -> Weights:
        norm = Weights(gain=Tensor(np.ones(D)), bias=Tensor(np.zeros(D)))
        return Weights(layer=Weights(**parts), norm=norm)

    def attending() -> Weights:
        return sublayer(query=dense(), key=dense(), value=dense(), output=dense(), heads=heads)

    def layer(**more: Weights) -> Weights:
        two_layers = sublayer(widen=dense(D, 4 * D), narrow=dense(4 * D, D))
        return Weights(self_attention=attending(), **more, feed_forward=two_layers)

    table = Tensor(rng.normal(size=(V, D)) / D**0.5)
    encoder = [layer() for _ in range(layers)]
    decoder = [layer(cross_attention=attending()) for _ in range(layers)]
    return Weights(embedding=Weights(table=table), encoder=encoder, decoder=decoder)


def parameters(w: object, prefix: str = "") -> dict[str, Tensor]:
    """Every tensor in w, under a name such as "encoder.0.feed_forward.norm.gain"."""
    found = {prefix.rstrip("."): w} if isinstance(w, Tensor) else {}
    if isinstance(w, Weights | list):
        for name, part in enumerate(w) if isinstance(w, list) else vars(w).items():
            found |= parameters(part, f"{prefix}{name}.")
    return found


def embed(ids: Array, model: Weights, rng: Rng) -> Tensor:
    x = apply(embedding, embedding_backward, model.embedding.table, ids=ids)  # (B, T, D)
    return dropout(x + Tensor(sinusoids(*x.data.shape[1:]).astype(x.data.dtype)), rng)


def encode(source: Array, model: Weights, rng: Rng = None) -> Tensor:
    """(B, S, D): `embed`, then each layer's self_attention and feed_forward. Pass rng on."""
    x, mask = embed(source, model, rng), padding_mask(source)
    for w in model.encoder:
        update = multi_head_attention(x, x, mask, w.self_attention.layer)
        x = add_and_norm(x, update, w.self_attention.norm, rng)
        x = add_and_norm(x, feed_forward(x, w.feed_forward.layer), w.feed_forward.norm, rng)
    return x


def decode(target: Array, memory: Tensor, source: Array, model: Weights, rng: Rng = None) -> Tensor:
    """States (B, T, D): as in `encode`, but causal, and with cross_attention in the middle."""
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


def batch_loss(source: Array, labels: Array, model: Weights, rng: Rng) -> Tensor:
    """The cross-entropy, with SMOOTHING, of predicting labels (B, T) from source (B, S)."""
    states = decode(shift_right(labels), encode(source, model, rng), source, model, rng)
    logits = to_logits(states, model)
    return apply(cross_entropy, cross_entropy_backward, logits, labels=labels, smoothing=SMOOTHING)


# ---- Training, translating and scoring (chapters 10 and 11) ----
def words_of(line: str) -> list[str]:
    return re.findall(r'[.,!?;:"()]|[^\s.,!?;:"()]+', unicodedata.normalize("NFC", line))


def new_vocabulary(sentences: list[list[str]]) -> dict[str, int]:
    common = Counter(word for words in sentences for word in words).most_common(MAX_VOCABULARY)
    return {w: i for i, w in enumerate(["(pad)", "(unknown)", "(start)", "(end)", *dict(common)])}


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


def train_step(batch: list, model: Weights, moments: dict, t: int, rate: float, rng: Rng) -> float:
    """Take step t on batch = [source, labels], and return its loss. moments[w] holds w's (m, v)."""
    loss = batch_loss(*batch, model, rng)
    backpropagate(loss)
    for w in parameters(model).values():
        w.data, m, v = adam(w.data, w.grad, *moments[w], t, rate)
        moments[w] = m, v
    return float(loss.data)


def train(pairs: list, vocabulary: dict, model: Weights, steps: int, rng: Rng) -> list[float]:
    moments, losses, D = {}, [], model.embedding.table.data.shape[1]
    for w in parameters(model).values():  # float32 is precise enough to train, and faster
        w.data, moments[w] = w.data.astype(np.float32), (0.0, 0.0)
    for t in range(1, steps + 1):
        chosen = [pairs[i] for i in rng.choice(len(pairs), BATCH)]
        batch = [to_ids(side, vocabulary) for side in zip(*chosen, strict=True)]
        # Unlike the paper, we scale the rate down for our small batches, and let it end near 0.
        rate = 0.4 * float(learning_rate(t, D, WARMUP)) * min(1, 3 * (steps + 1 - t) / steps)
        losses.append(train_step(batch, model, moments, t, rate, rng))
        if t % 100 == 0:
            print(f"step {t} of {steps}: loss {np.mean(losses[-100:]):.3f}", flush=True)
    return losses


def gradients_agree(rng: Rng) -> bool:
    """Whether a tiny model's gradient predicts the slope of its loss along a random line."""
    model, ids = new_model(7, rng, D=8), np.array([[4, 5, 4, EOS], [6, EOS, PAD, PAD]])
    line = {w: (w.data, rng.normal(size=w.data.shape)) for w in parameters(model).values()}

    def loss_at(distance: Array) -> Tensor:
        for w, (start, direction) in line.items():
            w.data = start + distance * direction
        return batch_loss(ids, ids, model, np.random.default_rng(0))  # the same dropout each time

    backpropagate(loss_at(here := np.array([0.1])))  # at the start, gains of 1 would hide mistakes
    slope = sum((w.grad * direction).sum() for w, (_, direction) in line.items())
    return np.isclose(slope, measured_slope(lambda x: loss_at(x).data, here, np.ones(1)), atol=1e-6)


def beam_search(predict: Callable, beam: int, limit: int, alpha: float = 0.6) -> list[int]:
    """The ids, without BOS or EOS, of the best finished prefix, or else of the best live one.
    Up to `limit` times, add one id to the live prefixes and keep the `beam - len(finished)` best.
    `predict` maps prefixes (n, length), which begin with BOS, to log-probabilities (n, V)."""
    live, finished, length = [(0.0, [BOS])], [], 0  # each entry is a log-probability and its ids
    while live and length < limit:
        length += 1
        candidates, prefixes = [], np.array([ids for _, ids in live])
        for (total, ids), log_p in zip(live, predict(prefixes), strict=True):
            for word in np.argsort(log_p)[-beam:]:  # no other word could be among the best
                candidates.append((total + log_p[word], [*ids, int(word)]))
        best = sorted(candidates, reverse=True)[: beam - len(finished)]
        penalty = ((5 + length) / 6) ** alpha  # or short translations would always win
        finished += [(total / penalty, ids[:-1]) for total, ids in best if ids[-1] == EOS]
        live = [(total, ids) for total, ids in best if ids[-1] != EOS]
    _, ids = max(finished or live)
    return ids[1:]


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
        product *= matched / max(1, sum(ngrams(out, n).total() for out in outputs))
    brevity = min(1.0, np.exp(1 - sum(map(len, references)) / max(1, sum(map(len, outputs)))))
    return 100 * brevity * product**0.25


def read_pairs(*paths: str) -> list[tuple[list[str], list[str]]]:
    sources, targets = [Path(path).read_text("utf-8-sig").rstrip().split("\n") for path in paths]
    if len(sources) != len(targets):
        raise ValueError(f"they have {len(sources)} and {len(targets)} lines")
    lines = zip(map(words_of, sources), map(words_of, targets), strict=True)
    pairs = {tuple(s): (s, t) for s, t in lines if s and t and max(len(s), len(t)) <= MAX_WORDS}
    print(f"Using {len(pairs)} of {len(sources)} pairs: none empty, repeated or too long.")
    if len(pairs) < 2 * HELD_OUT:
        raise ValueError(f"{2 * HELD_OUT} different pairs of 1 to {MAX_WORDS} words are needed")
    return list(pairs.values())  # one for each source, so that no held-out sentence is trained on


def main() -> None:
    sys.__stdout__.reconfigure(errors="backslashreplace")  # for a console that lacks some letters
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, metavar="FILE", help="source and target, in UTF-8")
    parser.add_argument("sentences", nargs="*", default=[], help="yours, to translate at the end")
    parser.add_argument("--steps", type=int, default=700, help="how long to train (%(default)s)")
    args, rng = parser.parse_intermixed_args(), np.random.default_rng(0)
    if args.steps < 1:
        parser.error("--steps must be 1 or more")
    try:
        pairs = read_pairs(*args.files)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot train on {args.files}: {error}.\nGive two UTF-8 files of aligned lines.")
    if not gradients_agree(rng):
        print("Warning: the gradient check failed, so a backward is wrong. grade.py can name it.")
    rng.shuffle(pairs)
    held_out, pairs = pairs[:HELD_OUT], pairs[HELD_OUT:]
    vocabulary = new_vocabulary([words for pair in pairs for words in pair])
    model = new_model(len(vocabulary), rng)
    train(pairs, vocabulary, model, args.steps, rng)
    for words in [source for source, _ in held_out[:3]] + list(map(words_of, args.sentences)):
        shown = [word if word in vocabulary else f"(unknown word: {word})" for word in words]
        print(*shown, "->", *translate(words, vocabulary, model))
    outputs = [translate(source, vocabulary, model) for source, _ in held_out]
    print(f"BLEU {bleu(outputs, [target for _, target in held_out]):.1f}")


if __name__ == "__main__":
    main()
