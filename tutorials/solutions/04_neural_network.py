"""The solutions of chapter 4's side exercises. The others are in one_file.py."""


def squared_error_backward(outputs, dy, labels):
    return dy * 2 * (outputs - labels) / outputs.size


def descent_step(weight, grad, rate):
    return weight - rate * grad
