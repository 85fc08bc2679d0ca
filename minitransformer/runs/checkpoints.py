"""checkpoints/: whole training states to resume from, and weight snapshots to average."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.errors import UserError
from minitransformer.interfaces import Model
from minitransformer.optim import Adam, Optimizer
from minitransformer.runs.folder import RunFolder, set_aside
from minitransformer.runs.state import State
from minitransformer.runs.tensor_files import Weights, read_notes
from minitransformer.runs.user_state import pack_state, unpack_state

__all__ = ["Checkpoints"]


class Checkpoints:
    def __init__(
        self,
        folder: RunFolder,
        model: Model,
        optimizer: Optimizer,
        say: Callable[[str], None],
        user_states: Callable[[], dict[str, dict[str, Any]]] = dict,
    ) -> None:
        """`user_states` gives the `state` dict of the schedule and of each callback, by name."""
        self._folder, self._model, self._optimizer, self._say = folder, model, optimizer, say
        self._user_states = user_states
        self._parameters = model.named_parameters()  # now, since a callback may freeze some
        self._prefix = "adam" if isinstance(optimizer, Adam) else "optimizer"
        self._device = backend.device_of(optimizer.weights)
        self._saved_step = 0

    def _path(self, kind: str, step: int) -> Path:
        return self._folder.path / "checkpoints" / f"{kind}-{step:08d}.safetensors"

    def _moments(self) -> dict[str, backend.Array]:
        """Views of the optimiser's flat state, such as Adam's m and v, named after parameters."""
        optimizer, names = self._optimizer, self._parameters.items()
        views = {key: optimizer.views(flat) for key, flat in optimizer.flat_state().items()}
        return {f"{self._prefix}.{k}.{name}": views[k][p] for k in views for name, p in names}

    def _pack(self, tensors: Weights) -> dict[str, Any]:
        """Add the state of the optimiser and the user's code to `tensors`, and return its notes."""
        tensors |= {name: backend.to_host(x) for name, x in self._moments().items()}
        optimizer, names = self._optimizer, self._parameters.items()
        return {
            "optimizer": {
                name: pack_state(optimizer.states[p], f"optimizer/{name}", tensors, self._device)
                for name, p in names
                if optimizer.states[p]
            },
            "frozen": [name for name, p in names if not p.requires_grad],
            "missed": {name: optimizer.missed[p] for name, p in names if optimizer.missed[p]},
            "user": {
                owner: pack_state(state, owner, tensors)
                for owner, state in self._user_states().items()
            },
        }

    def _unpack(self, tensors: Weights, notes: dict[str, Any]) -> None:
        """The reverse of `_pack`. Format 1 has only Adam's moments."""
        for name, view in self._moments().items():
            view[...] = backend.to_device(tensors.pop(name), self._device)
        for name, p in self._parameters.items():
            note = notes.get("optimizer", {}).get(name, {})
            state = unpack_state(note, f"optimizer/{name}", tensors, self._device)
            self._optimizer.states[p] = state
            self._optimizer.missed[p] = notes.get("missed", {}).get(name, 0)
            p.requires_grad = name not in notes.get("frozen", ())
        states = self._user_states()
        for owner, note in notes.get("user", {}).items():
            state = unpack_state(note, owner, tensors)
            if owner in states:
                states[owner].clear()
                states[owner].update(state)
            else:
                lost = ", and its saved state is dropped" if state else ""
                self._say(f"Warning: the run had {owner}, which was not given again{lost}.")

    def save(self, state: State, keep: int) -> None:
        """Write the new checkpoint first, and only then let go of old ones."""
        if state.step == self._saved_step:
            return
        tensors = self._model.weights()
        notes = {"state": asdict(state), **self._pack(tensors)}
        self._folder.write_tensors(self._path("step", state.step), tensors, **notes)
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
            self._unpack(tensors, notes)
            self._model.load_weights(tensors)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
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
