"""checkpoints/: whole training states to resume from, and weight snapshots to average."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.errors import UserError
from minitransformer.optim import Adam
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.state import State
from minitransformer.runs.tensor_files import Weights, read_notes

__all__ = ["Checkpoints"]


class Checkpoints:
    def __init__(
        self, folder: RunFolder, model: Any, optimizer: Adam, say: Callable[[str], None]
    ) -> None:
        self._folder, self._model, self._optimizer, self._say = folder, model, optimizer, say
        self._saved_step = 0

    def _path(self, kind: str, step: int) -> Path:
        return self._folder.path / "checkpoints" / f"{kind}-{step:08d}.safetensors"

    def _moments(self) -> dict[str, backend.Array]:
        """Views of Adam's m and v, named after their parameters."""
        adam, names = self._optimizer, self._model.named_parameters()
        views = {"m": adam.views(adam.m), "v": adam.views(adam.v)}
        return {f"adam.{k}.{name}": views[k][p] for k in views for name, p in names.items()}

    def save(self, state: State, keep: int) -> None:
        """Write the new checkpoint first, and only then let go of old ones."""
        if state.step == self._saved_step:
            return
        tensors = self._model.weights() | {
            n: backend.to_host(x) for n, x in self._moments().items()
        }
        self._folder.write_tensors(self._path("step", state.step), tensors, state=asdict(state))
        self._saved_step = state.step

        files, needed = self._folder.numbered("step"), set()
        for step in sorted(files)[:-keep]:
            files.pop(step).unlink()
        for path in files.values():  # any of these may be resumed, so keep what each refers to
            with suppress(UserError, KeyError, TypeError):
                kept = read_notes(path)["state"]
                needed |= {kept["best_step"], *kept["snapshots"]}
        for step, path in self._folder.numbered("weights").items():
            if step not in needed:
                path.unlink()

    def load_newest(self) -> State:
        """Restore the newest checkpoint that is sound. With none at all, training starts afresh."""
        files, damaged = self._folder.numbered("step"), []
        for step in sorted(files, reverse=True):
            try:
                state = self._load(files[step])
            except UserError as error:
                self._say(f"Warning: {error}")
                damaged.append(files[step])
                continue
            for path in damaged:  # or they would count as the ones to keep
                set_aside(path)
            self._saved_step = step
            return state
        if files:
            raise UserError(
                f"No checkpoint in {self._folder.path} can be read; none was changed. To go on "
                "from its model.safetensors, name this run in --init-from and choose another --out."
            )
        return State()

    def _load(self, path: Path) -> State:
        tensors, notes = self._folder.read_tensors(path)
        try:
            state = State(**notes["state"])
            for name, view in self._moments().items():
                view[...] = backend.to_device(tensors.pop(name), backend.device_of(view))
            self._model.load_weights(tensors)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} does not fit this model: {error}") from error
        self._optimizer.steps = state.step
        return state

    def save_snapshot(self, step: int) -> None:
        self._folder.write_tensors(self._path("weights", step), self._model.weights())

    def load_snapshot(self, step: int) -> Weights | None:
        try:
            return self._folder.read_tensors(self._path("weights", step))[0]
        except UserError as error:
            self._say(f"Warning: {error} Going on without it.")
            return None

    def load_best(self, state: State) -> Weights | None:
        return None if state.best_step is None else self.load_snapshot(state.best_step)

    def model_problem(self) -> str | None:
        """What is wrong with model.safetensors, if anything."""
        path = self._folder.model_path
        try:
            held = {name: x.shape for name, x in self._folder.read_tensors(path)[0].items()}
        except UserError as error:
            return str(error) if path.exists() else f"{path} is missing."
        fits = held == {name: x.shape for name, x in self._model.weights().items()}
        return None if fits else f"{path} holds the weights of another model."

    def average(self, weights: Weights, steps: list[int]) -> tuple[Weights, int]:
        """The mean of `weights` and these snapshots (paper section 6.1), and how many went in."""
        total, count = {name: x.copy() for name, x in weights.items()}, 1
        for snapshot in filter(None, map(self.load_snapshot, steps)):
            count += 1
            for name in total:
                total[name] += snapshot[name]
        return {
            name: np.asarray(x / count, weights[name].dtype) for name, x in total.items()
        }, count
