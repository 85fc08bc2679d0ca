"""The solution of chapter 1's side exercise. The others are in one_file.py."""


def divide_backward(a, b, dy):
    return dy / b, -dy * a / b**2
