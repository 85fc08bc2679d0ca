"""The checks of chapters 1 to 4 accept right answers that differ from ours."""

import textwrap

import pytest
from course.checking import CORRECT, WRONG

from tests.tutorials.sources import verdict_on

RECURSIVE_ORDER = """
    def topological_order(loss):
        order = []
        def visit(y):
            if y not in order:
                for x in reversed(y.inputs):
                    visit(x)
                order.append(y)
        visit(loss)
        return order
"""
WITHOUT_ZEROS = """
    def backpropagate(loss):
        order = topological_order(loss)
        for x in order:
            x.grad = None
        loss.grad = np.ones(np.shape(loss.data))
        for y in order[::-1]:
            for x, dx in zip(y.inputs, y.backward(y.grad) if y.backward else ()):
                if x.grad is None:
                    x.grad = dx
                else:
                    x.grad = x.grad + dx
"""
UNIFORM = """
    def initial_weight(d_in, d_out, rng):
        return rng.uniform(-1, 1, (d_in, d_out)) * (6 / (d_in + d_out)) ** 0.5
"""
SIGNS = """
    def initial_weight(d_in, d_out, rng):
        return np.sign(rng.normal(size=(d_in, d_out))) * (2 / (d_in + d_out)) ** 0.5
"""
MASKED = """
    def feed_forward(x, w):
        hidden = linear(x, w.widen)
        return linear(hidden * Tensor(1.0 * (hidden.data > 0)), w.narrow)
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("topological_order", RECURSIVE_ORDER),
        ("backpropagate", WITHOUT_ZEROS),
        ("initial_weight", UNIFORM),
        ("initial_weight", SIGNS),
        ("feed_forward", MASKED),
    ],
    ids=["recursive", "without_zeros", "uniform", "signs", "masked"],
)
def test_another_right_answer(name, text):
    assert {verdict_on(name, textwrap.dedent(text), seed) for seed in range(3)} == {CORRECT}


def test_adding_into_a_gradient_that_two_tensors_share_is_wrong():
    text = textwrap.dedent(WITHOUT_ZEROS).replace("x.grad = x.grad + dx", "x.grad += dx")
    assert verdict_on("backpropagate", text).startswith(WRONG)
