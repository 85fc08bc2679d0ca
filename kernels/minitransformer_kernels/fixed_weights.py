"""Where kernels keep what they have made from weights that are not changing."""

from contextvars import ContextVar
from typing import Any

__all__ = ["fixed"]

# Whoever sets this to a dict promises that no weight changes until it is reset.
fixed: ContextVar[dict[Any, Any] | None] = ContextVar("fixed", default=None)
