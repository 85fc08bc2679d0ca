"""Adam in one pass over the flat arrays."""

import numpy as np

from minitransformer_kernels.cpu.jit import kernel

__all__ = ["adam_update"]


@kernel
def adam_update(
    weights: np.ndarray, grads: np.ndarray, m: np.ndarray, v: np.ndarray, settings: np.ndarray
) -> None:
    rate, beta1, beta2, eps = settings[0], settings[1], settings[2], settings[3]
    m_debias, v_debias = settings[4], settings[5]
    one, zero, tiny = np.float32(1), np.float32(0), np.float32(1e-35)
    for i in range(weights.size):
        mean = beta1 * m[i] + (one - beta1) * grads[i]
        square = beta2 * v[i] + (one - beta2) * grads[i] * grads[i]
        # The moments of an idle weight decay for ever; stop them before they are slow denormals.
        m[i] = zero if abs(mean) < tiny else mean
        v[i] = zero if abs(square) < tiny else square
        weights[i] -= rate * (mean * m_debias) / (np.sqrt(square * v_debias) + eps)
