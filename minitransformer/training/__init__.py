"""The training step, in `step.py`, and the loop around it, in `loop.py`."""

__all__: list[str] = []
