"""Checks of the machine, the GPU kernels and the gradients."""

__all__: list[str] = []
