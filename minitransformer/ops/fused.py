"""Combinations of simple ops, each of which a kernel can run in one pass. They add no new maths."""

from minitransformer.autograd import Function
from minitransformer.autograd.multi_output import MultiOutput
from minitransformer.backend import Array, fusable
from minitransformer.ops.dense import Linear, ReLU
from minitransformer.ops.dropout import Dropout
from minitransformer.ops.dropout_mask import Noise
from minitransformer.ops.loss import CrossEntropy
from minitransformer.ops.norm import LayerNorm

__all__ = [
    "LinearCrossEntropy",
    "LinearReLU",
    "Linears",
    "Residual",
    "ResidualNorm",
    "ResidualPreNorm",
]


@fusable
class LinearReLU(Function):
    """relu(linear(x)) as one op, so that a kernel can rectify while it adds the bias."""

    def forward(self, x: Array, weight: Array, bias: Array) -> Array:
        self.linear, self.relu = Linear(), ReLU()
        return self.relu.forward(self.linear.forward(x, weight, bias))

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        return self.linear.backward(self.relu.backward(dy))


@fusable
class Residual(Function):
    """y = x + dropout(update), for two arrays of one shape.

    dx = dy: the gradient passes a residual connection untouched, however deep the model is.
    """

    def forward(self, x: Array, update: Array, *, noise: Noise | None) -> Array:
        self.dropout = Dropout()
        return x + self.dropout.forward(update, noise=noise)

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return dy, self.dropout.backward(dy)


@fusable
class ResidualNorm(Function):
    """The paper's "Add & Norm", layer_norm(x + dropout(update)), as one op for a kernel to fuse."""

    def forward(
        self,
        x: Array,
        update: Array,
        gain: Array,
        bias: Array,
        *,
        noise: Noise | None,
        eps: float = 1e-5,
    ) -> Array:
        self.residual, self.norm = Residual(), LayerNorm()
        return self.norm.forward(self.residual.forward(x, update, noise=noise), gain, bias, eps=eps)

    def backward(self, dy: Array) -> tuple[Array, Array, Array, Array]:
        dsum, dgain, dbias = self.norm.backward(dy)
        return *self.residual.backward(dsum), dgain, dbias


@fusable
class LinearCrossEntropy(Function):
    """cross_entropy(x @ table^T), for x (..., D) and table (V, D).

    The logits are the largest array of a training step. As one op, a kernel can make, score and
    back-propagate them a few rows at a time, and never hold them all.
    """

    def forward(
        self, x: Array, table: Array, *, targets: Array, smoothing: float = 0.0, ignore: int = -1
    ) -> Array:
        rows = x.reshape(-1, x.shape[-1])  # (N, D)
        self.saved = x.shape, rows, table
        self.loss = CrossEntropy()
        return self.loss.forward(
            rows @ table.T, targets=targets.reshape(-1), smoothing=smoothing, ignore=ignore
        )

    def backward(self, dloss: Array) -> tuple[Array, Array]:
        shape, rows, table = self.saved
        dlogits = self.loss.backward(dloss)  # (N, V)
        return (dlogits @ table).reshape(shape), dlogits.T @ rows


@fusable
class Linears(MultiOutput):
    """Two or three linear maps of one x. The arguments are x, weight, bias, weight, bias, ...

    With the weights side by side they are one product. x is used by each, so its gradients add.
    """

    def forward(self, x: Array, *parameters: Array) -> tuple[Array, ...]:
        pairs = list(zip(parameters[::2], parameters[1::2], strict=True))
        self.maps = [Linear() for _ in pairs]
        return tuple(op.forward(x, *pair) for op, pair in zip(self.maps, pairs, strict=True))

    def backward(self, dys: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        dx, dparameters = 0, []
        for op, dy in zip(self.maps, dys, strict=True):
            share, dweight, dbias = (0, None, None) if dy is None else op.backward(dy)
            dx = dx + share
            dparameters += [dweight, dbias]
        return dx, *dparameters


@fusable
class ResidualPreNorm(MultiOutput):
    """s = x + dropout(update), and layer_norm(s): where two pre-norm sub-layers meet.

    s goes on along the residual stream and also into the norm, so its two gradients add.
    """

    def forward(
        self,
        x: Array,
        update: Array,
        gain: Array,
        bias: Array,
        *,
        noise: Noise | None,
        eps: float = 1e-5,
    ) -> tuple[Array, Array]:
        self.residual, self.norm = Residual(), LayerNorm()
        s = self.residual.forward(x, update, noise=noise)
        return s, self.norm.forward(s, gain, bias, eps=eps)

    def backward(self, dys: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        ds, dnormed = dys
        share, dgain, dbias = (0, None, None) if dnormed is None else self.norm.backward(dnormed)
        return *self.residual.backward(share if ds is None else ds + share), dgain, dbias
