"""Switches accepted as keywords by `launch`."""

from dataclasses import dataclass

DEFAULT_SHARED_LIMIT = 48 * 1024


@dataclass(frozen=True)
class Options:
    reverse: bool = False  # run blocks, warps and lanes last to first
    check_races: bool = True
    check_uninitialised: bool = True
    allow_same_value_writes: bool = False  # unsynchronised stores of equal bytes are not a race
    allow_exited_threads: bool = False  # barriers and masked collectives do not wait for them
    max_shared_bytes: int = DEFAULT_SHARED_LIMIT  # static + dynamic; more needs an opt-in on a GPU
    max_block_instructions: int = 200_000_000  # warp instructions before a block counts as hung
    count: bool = True  # adding up the `Stats` takes longer than a small kernel
