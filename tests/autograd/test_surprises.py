"""Operators, assignment, copying and pickling: the right answer, or a message."""

import copy
import operator
import pickle

import numpy as np
import pytest

import minitransformer as mt

RNG = np.random.default_rng(0)
VALUES, OTHER = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[2, 1], [1, 3]], np.uint8)
UPDATES = pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
COPIES = pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


@UPDATES
@pytest.mark.parametrize("frozen", [False, True])
def test_a_parameter_is_updated_in_place(name, frozen):
    layer = mt.nn.Linear(2, 2, RNG)
    layer.weight.data[...], kept = VALUES, layer.weight
    kept.requires_grad = not frozen
    with mt.no_grad():
        layer.weight = getattr(operator, f"i{name}")(layer.weight, OTHER)
    assert layer.weight is kept and kept.dtype == np.float32
    np.testing.assert_allclose(kept.data, getattr(operator, name)(VALUES, OTHER), 1e-6)


@UPDATES
def test_updating_a_parameter_needs_no_grad_and_an_activation_does_not(name):
    update, other = getattr(operator, f"i{name}"), 2 if name == "pow" else OTHER
    with pytest.raises(RuntimeError, match="no_grad"):
        update(mt.nn.parameter(VALUES), other)
    assert mt.gradcheck(lambda x: update(x, other) + x, VALUES)


def test_a_frozen_weight_is_not_a_value_in_training_and_an_accumulator_in_validation():
    frozen = mt.nn.parameter(VALUES)
    frozen.requires_grad = False
    with pytest.raises(RuntimeError, match="For a new tensor"):
        frozen += mt.nn.parameter(VALUES)


def test_a_loop_that_updates_nothing_gets_a_warning(recwarn):
    total, constant, averages = mt.Tensor(0.0), mt.Tensor(0.0), [mt.Tensor(np.ones(2))]
    for _ in range(3):
        total += 1
        operator.iadd(constant, mt.nn.parameter(1.0))  # as a layer might, to its input
    assert total.item() == 3 and not recwarn
    for _ in range(2):
        for average in averages:
            average *= 0.9
    assert "x.data *= " in str(recwarn.pop().message)


def test_replacing_a_parameter_by_something_that_will_not_train_gets_a_warning(recwarn):
    layer = mt.nn.Linear(2, 2, RNG)
    layer.weight = mt.nn.parameter(VALUES)
    assert not recwarn
    for replace in (lambda w: w * 0.5, mt.Tensor.detach, lambda w: w.data):
        layer = mt.nn.Linear(2, 2, RNG)
        with pytest.warns(UserWarning, match=r"Linear\.weight .* no longer be trained"):
            layer.weight = replace(layer.weight)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x * None, "real numbers"),
        (lambda x: x + "3", "real numbers"),
        (lambda x: x * np.array(1j), "real numbers"),
        (lambda x: x * [x[0, 0], x[0, 1]], "gradient"),
        (lambda x: sum(x.sum()), "unsized"),
        (lambda x: operator.setitem(x, 0, 1), "mask"),
        (lambda x: setattr(x, "data", x.data - x), r"\.data"),
        (lambda x: mt.ops.embedding(x, [0], scale=x.sum()), "no gradient"),
        (lambda x: mt.ops.cross_entropy(x, [0, 1], smoothing=1.5), "0 to 1"),
        (lambda x: mt.ops.linear_cross_entropy(x, x, [0, 1], smoothing=-0.1), "0 to 1"),
        (lambda x: mt.nn.LayerNorm(2).astype(int), "floats"),
    ],
)
def test_mistakes_are_errors(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(mt.nn.parameter(VALUES))


def test_pytorchs_way_to_swap_two_axes_gets_a_warning():
    with pytest.warns(UserWarning, match="swapaxes"):
        mt.Tensor(VALUES).transpose(0, 1)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_multiplies_entry_by_entry():
    x = mt.Tensor(np.matrix(VALUES), requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == (2 * VALUES).tolist()


def test_a_tensor_frozen_before_backward_gets_no_gradient():
    a, b = mt.nn.parameter(2.0), mt.nn.parameter(3.0)
    y = a * b
    b.requires_grad = False
    y.backward()
    assert (a.grad, b.grad) == (3, None)


def test_a_module_treats_its_frozen_tensors_like_the_rest():
    layer = mt.nn.LayerNorm(2)
    layer.gain.sum().backward()
    layer.gain.requires_grad = False
    layer.zero_grad()
    assert layer.gain.grad is None and layer.astype(np.float64).gain.dtype == np.float64


@COPIES
def test_a_copied_model_and_optimiser_train_like_the_originals(clone):
    model = mt.Transformer(mt.ModelConfig(vocab_size=9, layers=1, d_model=8, d_ff=8), RNG)

    def train(model, adam):
        for step in range(3):
            adam.zero_grad()
            with mt.dropout_on(step):
                model.loss(mt.Batch.of([[4, 5]], [[6]])).backward()
            adam.step(0.01)
        return model.weights()

    adam = mt.optim.Adam(model.parameters())
    before = train(model, adam)
    twin = train(*clone((model, adam)))
    np.testing.assert_equal(model.weights(), before)
    np.testing.assert_equal(train(model, adam), twin)
    assert (twin["embedding.table"] != before["embedding.table"]).any()


@COPIES
def test_a_copied_result_keeps_its_value_and_refuses_backward(clone):
    y = x = mt.nn.parameter(1.0)
    for _ in range(2000):  # deeper than Python recurses
        y = y + 1
    assert clone(y).item() == 2001
    with pytest.raises(RuntimeError, match="a copy"):
        clone(y).backward()
    copy.copy(y).backward()
    assert x.grad == 1


def test_a_shallow_copy_has_its_own_gradient():
    x = mt.nn.parameter(1.0)
    x.backward()
    twin = copy.copy(x)
    (twin * 5).backward()
    assert (x.grad, twin.grad) == (1, 5)


def test_a_tensor_pickled_by_the_first_release_opens():
    x = object.__new__(mt.Tensor)
    x.__setstate__({"data": VALUES, "requires_grad": True, "grad": None, "node": None})
    (x * x).sum().backward()
    assert x.grad.tolist() == (2 * VALUES).tolist()


def test_cloned_layers_that_would_drop_the_same_entries_get_a_warning(recwarn):
    model = mt.Transformer(mt.ModelConfig(vocab_size=9, layers=2, d_model=8, d_ff=8), RNG)
    copy.deepcopy(model).parameters()
    assert not recwarn
    model.encoder[1] = copy.deepcopy(model.encoder[0])
    with pytest.warns(UserWarning, match=r"encoder\.0\..* and encoder\.1\..* the same entries"):
        model.parameters()


EXPRESSIONS = """x + x; 1 - x; 2 / x; x / x; x ** 2; x ** 0; x ** -1; x ** 0.5; -x; abs(x); x @ x.T
x.exp(); x.log(); x.tanh(); x.sqrt(); x.sum(-1); x.sum((0, 0)); x.sum(5); x.mean(0); x.max()
x.reshape(3, -1); x.swapaxes(0, -1); x[-1]; x[9]; x[[0, 0]]; x[[]]; x[None]; x[..., 0]; x[x > 0]
x[1:0]; x[0.0]; x[[0, -1], [0, 0]]; x[[True, False]]; x * (x > 0); sum(x); max(x); x * x.detach()
x * len(x); x * bool(x); join([x, x], -1); join([]); join([x, x[None]])"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", [[[1.0, -2, 0], [3, 3, -1]], [0.0, 1, -1], np.zeros((0, 3))])
def test_operators_agree_with_pytorch_in_value_gradient_and_refusal(values):
    torch = pytest.importorskip("torch")

    def outcome(expression, tensor, join):
        x = tensor(np.array(values), requires_grad=True)
        try:
            y = eval(expression, {"x": x, "join": join})
            (y * y).sum().backward()
        except (IndexError, ValueError, TypeError, RuntimeError, AttributeError, ArithmeticError):
            return None
        return y.detach().numpy(), np.asarray(x.grad)

    for expression in EXPRESSIONS.replace("\n", "; ").split("; "):
        ours = outcome(expression, mt.Tensor, mt.concatenate)
        theirs = outcome(expression, torch.tensor, torch.cat)
        if ours is None:
            assert theirs is None or not np.size(values), expression
            continue
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(mine, other, atol=1e-12, strict=True, err_msg=expression)
