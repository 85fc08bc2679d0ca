"""One recorded forward pass, and which of the two sentences each of its arrays belongs to."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from minitransformer.autograd import Tensor, no_grad
from minitransformer.autograd.modes import switched
from minitransformer.explorer.subjects import Pair, Subject
from minitransformer.nn.hooks import Recording, record
from minitransformer.ops.attention_function import Observed, weights_observer

__all__ = ["AttentionCall", "ForwardPass", "recorded"]


class AttentionCall(NamedTuple):
    layer: str  # the name of the layer that called `ops.attention`
    time: int  # how many layers had returned before it
    observed: Observed


def recorded(subject: Subject) -> AbstractContextManager[Recording]:
    """`mt.record`, unless the model is no `Module` and so has no layers that we know of."""
    return record(subject.model) if subject.modules else nullcontext(Recording([]))


class ForwardPass:
    def __init__(self, subject: Subject, pair: Pair) -> None:
        self._subject, self._pair = subject, pair
        self.attention: list[AttentionCall] = []

        def keep(call: Observed) -> None:
            self.attention.append(AttentionCall(subject.running_layer(), len(seen.history), call))

        with no_grad(), recorded(subject) as seen, switched(weights_observer, keep):
            self.log_p = subject.log_probabilities(pair)  # (T, V)
        self.seen = seen

    def sides(self) -> tuple[list[str | None], list[tuple[str | None, str | None]]]:
        """The side of each output, and of each attention's queries and keys; None if it has none.

        A length alone does not tell, as two can be equal by chance. So a second pass has a target
        of another length. What follows that is the target's, and what does not may be the source's.
        """
        pair, other = self._pair, self
        if pair.source:
            room = len(pair.inputs) < self._subject.model.config.max_length
            inputs = [*pair.inputs, pair.inputs[-1]] if room else pair.inputs[:-1]
            other = ForwardPass(self._subject, pair._replace(inputs=inputs, labels=inputs))
        S, targets = len(pair.source), (len(pair.inputs), len(other._pair.inputs))
        names: dict[Any, str] = {(S, S): "source", targets: "target"}

        def found(ours: dict[Any, int | None], theirs: dict[Any, int | None]) -> list[str | None]:
            return [names.get((ours[call], theirs.get(call))) for call in ours]

        outputs, queries, keys = map(found, self._lengths(), other._lengths())
        return outputs, [*zip(queries, keys, strict=True)]

    def _lengths(self) -> list[dict[Any, int | None]]:
        return [
            _by_call((name, _length(y, 3)) for name, y in self.seen.history),  # (1, L, D)
            _by_call((call.layer, _length(call.observed.q, 4)) for call in self.attention),
            _by_call((call.layer, _length(call.observed.k, 4)) for call in self.attention),
        ]


def _length(y: Any, axes: int) -> int | None:
    return y.shape[1] if isinstance(y, Tensor) and y.ndim == axes and y.shape[0] == 1 else None


def _by_call(named: Iterable[tuple[str, int | None]]) -> dict[Any, int | None]:
    """The key ("embedding", 2) is that layer's second call."""
    counts: Counter[str] = Counter()
    found = {}
    for name, length in named:
        counts[name] += 1
        found[name, counts[name]] = length
    return found
