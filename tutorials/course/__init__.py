"""What the chapters share: the learner's file, the exercise checks, the figures and small tools."""

import io
import sys

import one_file as ours

from course.chapter import begin, begin_cuda, check, expect, finish
from course.figures import heatmap, show, subplots
from course.slopes import measured_gradient

__all__ = [
    "begin",
    "begin_cuda",
    "check",
    "drawings",
    "expect",
    "finish",
    "heatmap",
    "measured_gradient",
    "ours",
    "show",
    "subplots",
]

if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can print a subword's "▁"
    sys.stdout.reconfigure(errors="replace")
