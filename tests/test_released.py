"""A program written against the first release keeps working. Never edit tests/stored/released*."""

import json
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from tests import offered
from tests.manual import blocks

RELEASED = json.loads((Path(__file__).parent / "stored/released.json").read_bytes())


def breaks(old, new):
    """Why a call that suited the old arguments would fail with the new, or mean something else."""

    def positional(arguments):
        return [a.split("=")[0] for a in takewhile(lambda a: a[0] != "*", arguments)]

    old, new = old.split(), new.split()
    by_name = {a.split("=")[0] for a in new}
    faults = [f"lost {a}" for a in old if a[0] != "*" and a not in new and a not in by_name]
    if positional(old) != positional(new)[: len(positional(old))]:
        faults.append("moved")
    if "*args" not in old:  # which hid the arguments that it passed on
        faults += [f"needs {a}" for a in new if a.isidentifier() and a not in old]
        faults += [f"lost {a}" for a in old if a == "**kwargs" and a not in new]
    return faults


def test_the_check_tells_an_addition_from_a_break():
    assert breaks("a b=1 * c", "a b=1 d=2 * c=None e=3") == []
    assert breaks("a b=1", "a b=2") == ["lost b=1"]
    assert breaks("a b=1", "a * b=1") == breaks("a b=1", "a c=0 b=1") == ["moved"]
    assert breaks("a **kwargs", "a b") == ["needs b", "lost **kwargs"]


def test_every_name_takes_the_arguments_that_it_did():
    today = {name: " ".join(offered.arguments(offered.find(name))) for name in RELEASED["names"]}
    faults = {name: breaks(old, today[name]) for name, old in RELEASED["names"].items()}
    assert len(faults) > 150 and {name: why for name, why in faults.items() if why} == {}


def test_every_name_is_still_public():
    public = {f"{m}.{name}" for m in offered.MODULES for name in offered.find(m).__all__}
    was_public = {name for name in RELEASED["names"] if name.rpartition(".")[0] in offered.MODULES}
    assert len(was_public) > 60 and was_public - public == set()


def test_every_command_takes_the_flags_that_it_did():
    today = offered.commands()
    for command, old in RELEASED["commands"].items():
        old, new = old.split(), today[command].split()
        assert [flag for flag in old if flag not in new] == [], command
        assert [a for a in new if "=" not in a] == [a for a in old if "=" not in a], command


@pytest.mark.slow
def test_the_examples_of_its_manual_run_unchanged(after_demo):
    examples = blocks("tests/stored/released-api.md", "python")
    printed = after_demo([sys.executable, "-c", "\n".join(examples)])
    assert len(examples) == 8 and printed.startswith("[2. 4.]\n") and "gradcheck passed" in printed
    assert "['Der Hund sieht die Katze.']" in printed and printed.endswith("['ein Hund']\n")
