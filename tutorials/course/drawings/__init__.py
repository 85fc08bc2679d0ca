"""Drawings of the mechanisms, in one set of colours. Each function returns a Figure for `show`."""

from course.drawings.attention import attention_gradients, heads, qkv
from course.drawings.decoding import beam_tree, kv_cache
from course.drawings.kernels import flash_tiles, threads_and_memory
from course.drawings.model import architecture, neural_network, residual_stream
from course.drawings.palette import COLOURS
from course.drawings.training import teacher_forcing, training_loop

__all__ = [
    "COLOURS",
    "architecture",
    "attention_gradients",
    "beam_tree",
    "flash_tiles",
    "heads",
    "kv_cache",
    "neural_network",
    "qkv",
    "residual_stream",
    "teacher_forcing",
    "threads_and_memory",
    "training_loop",
]
