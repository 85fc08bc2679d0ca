"""Lion (Chen et al., 2023): step by the sign of a running mean of the gradient.

    minitransformer train --train train.en train.de --out runs/lion \
        --optimizer examples/lion.py:Lion --lr 0.001

Every weight moves by the whole learning rate, so Lion needs a lower one than Adam does.
To resume, give --optimizer again: a run holds Lion's state, but never its code.
"""

import minitransformer as mt


class Lion(mt.optim.Optimizer):
    betas = (0.9, 0.99)  # --betas replaces these

    def update(self, weight, grad, state, rate):
        xp = mt.array_module(weight)  # NumPy, or CuPy on a GPU
        beta1, beta2 = self.betas
        if not state:
            state["m"] = xp.zeros_like(weight)
        weight -= rate * xp.sign(beta1 * state["m"] + (1 - beta1) * grad)
        state["m"] = beta2 * state["m"] + (1 - beta2) * grad
