import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from tests.pretrained.tiny import STORED


@pytest.fixture
def altered(tmp_path):
    """A copy of a checkpoint, with other settings, or with `change` applied to its tensors.

    A second call for the same kind alters the same copy.
    """

    def altered(kind, change=None, file="config.json", **settings):
        if not (folder := tmp_path / kind).exists():
            shutil.copytree(STORED / kind, folder)
        before = json.loads((folder / file).read_text()) if (folder / file).exists() else {}
        (folder / file).write_text(json.dumps(before | settings))
        if change:
            weights = folder / "model.safetensors"
            save_file(change({k: x.copy() for k, x in load_file(weights).items()}), weights)
        return folder

    return altered
