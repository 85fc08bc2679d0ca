"""Learning-rate schedules: each gives the rate of one step."""

import math

__all__ = ["linear_rate", "paper_rate"]


def paper_rate(step: int, peak: float, warmup: int) -> float:
    """The paper's equation 3: rise for `warmup` steps, then fall as 1 / sqrt(step).

    Steps count from 1. The paper's own peak is 1 / sqrt(d_model * warmup).
    """
    warmup = max(warmup, 1)
    return peak * min(step / warmup, math.sqrt(warmup / step))


def linear_rate(step: int, peak: float, warmup: int, spent: float) -> float:
    """Rise for `warmup` steps, then fall in a line to zero at the end of the budget.

    `spent` is the share of the budget used, be it steps or minutes. So that a short run still
    has time to fall, the rise ends at a third of the budget at the latest.
    """
    top = min(spent * warmup / step, 1 / 3)  # the share of the budget at which the rise ends
    return peak * (spent / top if spent < top else max(1 - spent, 0) / (1 - top))
