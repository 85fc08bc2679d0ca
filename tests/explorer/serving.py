"""Running `minitransformer explore` as a user would."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(*arguments, **how):
    """The process, with the address that it printed in `.address`."""
    command = [sys.executable, "-m", "minitransformer", "explore", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **how) as process:
        try:
            process.address = process.stdout.readline().strip()
            assert process.address, process.stderr.read()
            yield process
        finally:
            process.kill()
