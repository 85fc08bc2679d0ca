"""tools/pack-for-gpu keeps in step with pyproject.toml."""

from gpu_pack import packages


def test_every_dependency_is_packed_or_assumed_present_within_our_bounds():
    needed = packages.requirements()
    assert {"cyclopts", "cupy-cuda13x", "pytest-xdist"} <= {r.name for r in needed}
    assert packages.problems(needed) == []
    assert not packages.PACKED.keys() & packages.PRESENT.keys()


def test_a_new_dependency_or_a_new_bound_is_noticed():
    lines = ["Brand_New>=1", "numba_cuda>=9", "numpy<2", "rich", "other; sys_platform == 'win32'"]
    assert packages.problems(packages.applicable(lines)) == [
        "brand-new is neither in PACKED nor in PRESENT",
        f"numba-cuda {packages.PACKED['numba-cuda']} is outside >=9",
        f"numpy {packages.PRESENT['numpy']} is outside <2",
    ]


def test_pip_is_asked_for_our_bounds_and_the_pins():
    asked = packages.downloads(packages.applicable(["cyclopts<6", "rich>=13"]))
    assert {"cyclopts<6", f"nvidia-nvvm=={packages.PACKED['nvidia-nvvm']}"} <= set(asked)
    assert len(asked) == len(packages.PACKED)
