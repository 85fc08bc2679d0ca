"""Sums of products: the matrix product, and einsum, which generalises it.

Each class has the two methods of a `Function`, which take and return arrays. `dx` means dL/dx.
"""

from minitransformer.autograd.elementwise import unbroadcast
from minitransformer.autograd.subscripts import parse_subscripts
from minitransformer.backend import Array, array_module

__all__ = ["Einsum", "MatMul"]


class MatMul:
    """y_ij = sum_k a_ik b_kj.

    a_ik reaches every y_ij of row i, with weight b_kj:  da = dy @ b^T.
    b_kj reaches every y_ij of column j, with weight a_ik:  db = a^T @ dy.
    """

    def forward(self, a: Array, b: Array) -> Array:
        self.saved = a, b
        return a @ b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a, b = self.saved
        a_shape, b_shape = a.shape, b.shape
        if b.ndim == 1:  # a vector on the right is a column
            b, dy = b[:, None], dy[..., None]
        if a.ndim == 1:  # a vector on the left is a row
            a, dy = a[None, :], dy[..., None, :]
        da = unbroadcast(dy @ b.swapaxes(-1, -2), a.shape)
        db = unbroadcast(a.swapaxes(-1, -2) @ dy, b.shape)
        return da.reshape(a_shape), db.reshape(b_shape)


class Einsum:
    """Multiply the operands' entries, and sum over every index that the output does not have.

    For "ik,kj->ij" that is y_ij = sum_k a_ik b_kj. Each term holds one entry of a, so the slope
    for that entry is the rest of the term. Weight it by dy, and sum over all its terms:
        da_ik = sum_j dy_ij b_kj, which is "ij,kj->ik"
    So an operand's gradient is the same einsum with the operand and the output exchanged.
    Two kinds of index need one more step:
    - One that only this operand has, like j in "ij->i", is a plain sum. The gradient is the same
      all along it.
    - One that it repeats, as in "ii->i", reads a diagonal. The gradient is zero everywhere else.
    """

    def forward(self, *xs: Array, subscripts: str) -> Array:
        self.shapes = [x.shape for x in xs]
        self.terms, self.output, self.sizes = parse_subscripts(subscripts, self.shapes)
        # A term leaves out the axes of size 1 that are broadcast, so its operand must too.
        self.xs = [x.reshape(self._shape(term)) for x, term in zip(xs, self.terms, strict=True)]
        return _einsum(self.terms, self.output, self.xs)

    def backward(self, dy: Array) -> tuple[Array, ...]:
        return tuple(self._gradient(i, dy).reshape(shape) for i, shape in enumerate(self.shapes))

    def _gradient(self, i: int, dy: Array) -> Array:
        xp, term = array_module(dy), self.terms[i]
        terms, xs = list(self.terms), list(self.xs)
        terms[i], xs[i] = self.output, dy
        indices = "".join(dict.fromkeys(term))  # each once
        shared = "".join(c for c in indices if c in "".join(terms))
        dx = _einsum(terms, shared, xs)
        dx = dx.reshape([self.sizes[c] if c in shared else 1 for c in indices])
        dx = xp.broadcast_to(dx, self._shape(indices))
        if indices == term:
            return dx
        grid = xp.ix_(*map(xp.arange, dx.shape))  # for each index, its values along its own axis
        whole = xp.zeros(self._shape(term), dx.dtype)
        whole[tuple(grid[indices.index(c)] for c in term)] = dx
        return whole

    def _shape(self, term: str) -> tuple[int, ...]:
        return tuple(self.sizes[c] for c in term)


def _einsum(terms: list[str], output: str, xs: list[Array]) -> Array:
    """`optimize` multiplies two operands at a time, as matrix products where it can."""
    return array_module(xs[0]).einsum(f"{','.join(terms)}->{output}", *xs, optimize=len(xs) > 1)
