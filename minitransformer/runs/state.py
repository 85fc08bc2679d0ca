"""Where a run has got to. With the weights and the optimiser's state, this is a checkpoint."""

from dataclasses import dataclass, field

__all__ = ["State"]


@dataclass
class State:
    """There is no random state to keep: data order and dropout follow from the seed and step."""

    step: int = 0
    target_tokens: int = 0
    seconds: float = 0.0  # inside training steps
    clock: float = 0.0  # seconds of the whole command, over all its restarts
    clock_at_first_step: float = 0.0
    validation_seconds: float | None = None  # how long the last one took
    recent_loss: float = 0.0  # summed over the tokens since the last row of metrics
    recent_tokens: int = 0
    recent_figures: dict[str, list[float]] = field(default_factory=dict)  # sums, and their weights
    best_step: int | None = None  # 0 for the starting weights of --init-from
    best_score: list[float] | None = None
    stale: int = 0  # validations since the best one
    snapshots: list[int] = field(default_factory=list)  # the validated steps kept for averaging
    loss_scale: list[float] | None = None  # in fp16: the scale, and the steps since it changed
