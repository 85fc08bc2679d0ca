import pytest

import minitransformer as mt
from tests.corpus import MICRO


@pytest.fixture(scope="session")
def parser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parser")
    trees = (f"(S (NP (DT The) (NN dog{n})) (VP (VBZ barks)))\n" for n in range(40))
    (folder / "trees").mkdir()
    (folder / "trees/a.mrg").write_text("".join(trees))
    mt.train_parser(out=folder / "run", train=folder / "trees", quiet=True, **MICRO)
    return folder / "run"
