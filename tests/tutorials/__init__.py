"""The chapters find `course` beside them, so the tests put their folder on the path."""

import os
import sys
from pathlib import Path

TUTORIALS = Path(__file__).resolve().parents[2] / "tutorials"
sys.path.insert(0, str(TUTORIALS))
# These override start.py's pointers, so no test runs on the file of whoever owns this clone.
os.environ.update(COURSE_FILE="none", COURSE_CUDA_FILE="none")
