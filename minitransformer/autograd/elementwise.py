"""Elementwise ops: arithmetic, functions of one number, and choices between values.

Each class has the two methods of a `Function`, which take and return arrays. `dx` means dL/dx.
"""

from minitransformer.backend import Array, array_module

__all__ = [
    "Add",
    "Clip",
    "Divide",
    "Exp",
    "Log",
    "Multiply",
    "Power",
    "Sigmoid",
    "Subtract",
    "Tanh",
    "Where",
    "unbroadcast",
]


def unbroadcast(dy: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasting uses one value in many places, so its gradient is the sum over those places."""
    if dy.shape == shape:
        return dy
    new = dy.ndim - len(shape)  # broadcasting adds axes in front, and stretches axes of size 1
    stretched = [new + axis for axis, size in enumerate(shape) if size == 1]
    return dy.sum((*range(new), *stretched)).reshape(shape)


def _shape(x: Array | float) -> tuple[int, ...]:
    return getattr(x, "shape", ())


class Add:
    """y = a + b, so da = dy and db = dy."""

    def forward(self, a: Array, b: Array) -> Array:
        self.shapes = _shape(a), _shape(b)
        return a + b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return unbroadcast(dy, self.shapes[0]), unbroadcast(dy, self.shapes[1])


class Subtract:
    """y = a - b, so da = dy and db = -dy."""

    def forward(self, a: Array, b: Array) -> Array:
        self.shapes = _shape(a), _shape(b)
        return a - b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        return unbroadcast(dy, self.shapes[0]), unbroadcast(-dy, self.shapes[1])


class Multiply:
    """y = a * b, so da = dy * b and db = dy * a."""

    def forward(self, a: Array, b: Array) -> Array:
        self.saved = a, b
        return a * b

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a, b = self.saved
        return unbroadcast(dy * b, _shape(a)), unbroadcast(dy * a, _shape(b))


class Divide:
    """y = a / b, so da = dy / b and db = -dy * a / b^2 = -da * y."""

    def forward(self, a: Array, b: Array) -> Array:
        y = a / b
        self.saved = _shape(a), b, y
        return y

    def backward(self, dy: Array) -> tuple[Array, Array]:
        a_shape, b, y = self.saved
        da = dy / b
        return unbroadcast(da, a_shape), unbroadcast(-da * y, _shape(b))


class Power:
    """y = x^n, so dx = dy * n * x^(n - 1)."""

    def forward(self, x: Array, *, exponent: float) -> Array:
        self.saved = x, exponent
        return x**exponent

    def backward(self, dy: Array) -> Array:
        x, n = self.saved
        return dy * n * x ** (n - 1) if n else dy * 0  # x^0 is flat, even at x = 0


class Exp:
    """y = e^x is its own derivative, so dx = dy * y."""

    def forward(self, x: Array) -> Array:
        self.y = array_module(x).exp(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * self.y


class Log:
    """y = ln x, so dx = dy / x."""

    def forward(self, x: Array) -> Array:
        self.x = x
        return array_module(x).log(x)

    def backward(self, dy: Array) -> Array:
        return dy / self.x


class Tanh:
    """y = tanh x, so dx = dy * (1 - y^2)."""

    def forward(self, x: Array) -> Array:
        self.y = array_module(x).tanh(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (1 - self.y * self.y)


class Sigmoid:
    """y = 1 / (1 + e^-x). Its slope is e^-x / (1 + e^-x)^2, so dx = dy * y * (1 - y).

    With e = e^-|x|, which cannot overflow, y is 1 / (1 + e) for x >= 0 and e / (1 + e) below.
    """

    def forward(self, x: Array) -> Array:
        xp = array_module(x)
        e = xp.exp(-xp.fabs(x))
        self.slope = e / (1 + e) ** 2  # y * (1 - y), even where y rounds to 1
        return xp.where(x >= 0, 1, e) / (1 + e)

    def backward(self, dy: Array) -> Array:
        return dy * self.slope


class Where:
    """y = a where the condition holds, and b elsewhere.

    Each entry of y is a copy of one entry, which gets its gradient:
        da = dy where the condition holds, else 0        db = 0 where it holds, else dy
    """

    def forward(self, condition: Array, a: Array, b: Array) -> Array:
        self.saved = condition, _shape(a), _shape(b)
        return array_module(condition).where(condition, a, b)

    def backward(self, dy: Array) -> tuple[None, Array, Array]:
        condition, a_shape, b_shape = self.saved
        return None, _routed(dy, condition, a_shape), _routed(dy, ~condition, b_shape)


class Clip:
    """y = min(max(x, low), high), where a bound of None is left out.

    Each entry of y is a copy of one of the three, which gets its gradient:
        dhigh = dy where max(x, low) > high
        dlow = dy in the other places where x < low
        dx = dy in the rest, which include those where x is exactly on a bound
    """

    def forward(self, x: Array, low: Array | None, high: Array | None) -> Array:
        xp = array_module(x)
        raised = x.copy() if low is None else xp.maximum(x, low)
        y = raised if high is None else xp.minimum(raised, high)
        self.saved = raised > x, y < raised, [getattr(v, "shape", None) for v in (x, low, high)]
        return y

    def backward(self, dy: Array) -> tuple[Array | None, ...]:
        was_raised, was_lowered, shapes = self.saved
        places = ~(was_raised | was_lowered), was_raised & ~was_lowered, was_lowered
        return tuple(
            None if shape is None else _routed(dy, chosen, shape)  # a number needs no gradient
            for chosen, shape in zip(places, shapes, strict=True)
        )


def _routed(dy: Array, chosen: Array, shape: tuple[int, ...]) -> Array:
    """dy where `chosen`, and 0 elsewhere. Multiplying would turn an infinite dy into NaN."""
    return unbroadcast(array_module(dy).where(chosen, dy, 0), shape)
