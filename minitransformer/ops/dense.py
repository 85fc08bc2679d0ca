"""The linear (fully connected) op, the ReLU activation and the embedding lookup.

In every op, `dx` means dL/dx, the gradient of the loss L with respect to x. `@fusable` lets a
faster kernel that computes the same thing take the op's place.
"""

from minitransformer.autograd import Function
from minitransformer.backend import Array, array_module, fusable

__all__ = ["Embedding", "Linear", "ReLU"]


@fusable
class Linear(Function):
    """y = x @ weight + bias, for x (..., I), weight (I, O) and bias (O,).

    y_no = sum_i x_ni weight_io + bias_o, where n runs over every row of the batch.
    x_ni affects all the outputs of its row; weight_io and bias_o affect output o of every row.
    The chain rule sums over whatever a value affects:
        dx = dy @ weight^T        dweight = x^T @ dy        dbias = sum of dy over the rows
    """

    def forward(self, x: Array, weight: Array, bias: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])  # (N, I): one large product is faster than many
        self.saved = rows, weight
        return (rows @ weight + bias).reshape(*x.shape[:-1], weight.shape[1])

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        rows, weight = self.saved
        drows = dy.reshape(-1, dy.shape[-1])  # (N, O)
        dx = (drows @ weight.T).reshape(*dy.shape[:-1], weight.shape[0])
        return dx, rows.T @ drows, drows.sum(0)


class ReLU(Function):
    """y = max(x, 0). The slope is 1 where x > 0 and 0 elsewhere, so dx = dy * [x > 0].

    At exactly 0 the derivative is undefined. Any value from 0 to 1 would do, and we take 0.
    """

    def forward(self, x: Array) -> Array:
        self.saved = x > 0
        return array_module(x).maximum(x, 0)

    def backward(self, dy: Array) -> Array:
        return dy * self.saved


@fusable
class Embedding(Function):
    """y = scale * table[ids], for table (V, D) and integer ids of any shape.

    This is one_hot(ids) @ table without the zeros, so dtable = one_hot(ids)^T @ dy:
    row v of dtable is the sum of dy over every place where token v appears.
    """

    def forward(self, table: Array, *, ids: Array, scale: float = 1.0) -> Array:
        self.saved = table.shape, ids, scale
        return table[ids] * scale  # (..., D)

    def backward(self, dy: Array) -> Array:
        shape, ids, scale = self.saved
        xp = array_module(dy)
        dtable = xp.zeros(shape, dy.dtype)
        xp.add.at(dtable, ids, dy * scale)  # dtable[ids] += ... would count a repeated token once
        return dtable
