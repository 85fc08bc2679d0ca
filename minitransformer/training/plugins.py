"""A run's optimiser, schedule and callbacks: ours by name, or the user's own code.

The run's settings keep only a name for each. That name is compared, and never imported.
"""

import inspect
import math
import os
import reprlib
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from minitransformer import nn
from minitransformer.autograd import Tensor
from minitransformer.config import Config
from minitransformer.errors import UserError
from minitransformer.interfaces import Model
from minitransformer.optim import SGD, Adam, Muon, Optimizer, linear_rate, paper_rate
from minitransformer.runs.user_state import check_state
from minitransformer.user_code import find

__all__ = ["Callback", "Plugins", "take_plugins"]

Callback = Callable[[int, Model, dict[str, float]], object]
_Code = Callable[..., Any]
_STOCK: dict[str, dict[str, _Code]] = {
    "optimizer": {"adam": Adam, "muon": Muon, "sgd": SGD},
    "schedule": {"linear": linear_rate, "paper": paper_rate},
}
_WANTED = {"optimizer": "a subclass of mt.optim.Optimizer", "schedule": "a function"}
_TRIAL_STEPS = 100  # an optimiser may gather gradients for a while before it moves anything


@dataclass(frozen=True)
class Plugins:
    """The code that this command brought. Where it brought none, the settings name ours."""

    optimizer: _Code | None = None
    schedule: _Code | None = None
    callbacks: tuple[Callback, ...] = ()

    def check(self, config: Config) -> None:
        """Refuse settings that name code which this command did not bring, and try what it did."""
        self._code("optimizer", config)
        self._try_schedule(config)
        if self.optimizer:
            self._try_optimizer(config)
        self.check_states()

    def check_states(self) -> None:
        for owner, state in self.states().items():
            check_state(state, owner)

    def make_optimizer(self, parameters: list[Tensor], config: Config) -> Optimizer:
        """A setting goes to the constructor if that names it, and otherwise to the attribute."""
        maker, name = self._code("optimizer", config), config.optimizer
        takes = _parameters(maker)
        settings: dict[str, Any] = {"weight_decay": config.weight_decay}
        if config.betas and "momentum" in takes and "betas" not in takes:
            settings["momentum"] = config.betas[0]
        elif config.betas:
            settings["betas"] = config.betas
        keywords = {key: value for key, value in settings.items() if key in takes}
        for key, own in getattr(maker, "keywords", {}).items():  # of a functools.partial
            if settings.get(key, own) != own:
                raise _set_twice(name, key, own, settings[key])
        _check_call(maker, f"The optimiser {name}", "(parameters)", parameters, **keywords)
        optimizer = maker(parameters, **keywords)
        if not isinstance(optimizer, Optimizer):
            raise UserError(f"The optimiser {name} must be a subclass of mt.optim.Optimizer.")
        if not hasattr(optimizer, "states"):
            raise UserError(f"{name}.__init__ must call super().__init__(parameters).")
        if "weight_decay" not in keywords:
            if (own := optimizer.weight_decay) not in (0, config.weight_decay):
                raise _set_twice(name, "weight_decay", own, config.weight_decay)
            optimizer.weight_decay = config.weight_decay
        if "betas" in settings.keys() - keywords.keys():
            if not hasattr(optimizer, "betas"):
                raise UserError(f"--betas was given, but {name} has no attribute called betas.")
            optimizer.betas = config.betas
        return optimizer

    def schedule_takes(self, config: Config) -> list[str]:
        """Which of `peak`, `warmup` and `spent` the schedule asks for, after the step."""
        asked = list(_parameters(self._code("schedule", config)).values())[1:]
        fixed = getattr(self.schedule, "keywords", {})  # of a functools.partial
        takes_all = any(p.kind is p.VAR_KEYWORD for p in asked)
        names = [name for name in ("peak", "warmup", "spent") if name not in fixed]
        return [name for name in names if takes_all or name in (p.name for p in asked)]

    def make_schedule(self, config: Config) -> Callable[[int, float], float]:
        """From a step, and the share of the budget that is spent, to a learning rate."""
        schedule, takes = self._code("schedule", config), self.schedule_takes(config)
        what = f"The schedule {config.schedule}"
        form = "(step), and may add any of peak, warmup and spent, by those names"
        _check_call(schedule, what, form, 1, **dict.fromkeys(takes))

        def rate(step: int, spent: float) -> float:
            known = {"peak": config.peak_rate, "warmup": config.warmup, "spent": spent}
            result = schedule(step, **{name: known[name] for name in takes})
            result = result[()] if isinstance(result, np.ndarray) else result
            if not isinstance(result, Real) or not 0 <= float(result) < math.inf:
                raise UserError(
                    f"{what} gave {reprlib.repr(result)} for step {step:,}. It must return the "
                    "learning rate: a finite number, 0 or more."
                )
            return float(result)

        return rate

    def states(self) -> dict[str, dict[str, Any]]:
        """The `state` dict of the schedule and of each callback, or an empty one if it has none."""
        owners: dict[str, Any] = {"the schedule": self.schedule} if self.schedule else {}
        for callback in self.callbacks:
            name = f"the callback {_name_of(callback)}"
            while name in owners:
                name += "'"
            owners[name] = callback
        found = {
            name: getattr(getattr(code, "__self__", code), "state", None)  # a method's object
            for name, code in owners.items()
        }
        return {name: state if isinstance(state, dict) else {} for name, state in found.items()}

    def _code(self, kind: str, config: Config) -> _Code:
        name = getattr(config, kind)
        if code := getattr(self, kind) or _STOCK[kind].get(name):
            return code
        raise UserError(
            f"This run's {kind} is {name}, which is not one of ours ({', '.join(_STOCK[kind])}). "
            f"A run holds no code, so give it again: --{kind} FILE.py:NAME, or {kind}= in Python."
        )

    def _try_schedule(self, config: Config) -> None:
        state = self.states().get("the schedule", {})
        check_state(state, "the schedule")
        before = deepcopy(state)
        self.make_schedule(config)(1, 1 / ((config.max_steps or 1000) + 1))
        state = self.states().get("the schedule", {})
        state.clear()
        state.update(before)

    def _try_optimizer(self, config: Config) -> None:
        """Take a few steps on a matrix and a vector."""
        rng = np.random.default_rng(0)
        parameters = [nn.parameter(rng.normal(size=shape)) for shape in ((4, 6), (6,))]
        optimizer = self.make_optimizer(parameters, config)
        name, form = type(optimizer).__name__, "(self, weight, grad, state, rate)"
        if type(optimizer).update is Optimizer.update and type(optimizer).step is Optimizer.step:
            raise UserError(f"The optimiser {name} needs a method update{form}.")
        _check_call(optimizer.update, f"{name}.update", form, *range(4))
        optimizer.weight_decay, start = 0.0, optimizer.weights.copy()
        for step in range(_TRIAL_STEPS):
            optimizer.grads[...] = rng.normal(size=start.size)
            try:
                optimizer.step(0.01)
            except Exception as error:  # its traceback points into the user's code
                error.add_note(f"{name} was being tried on arrays of shapes (4, 6) and (6,).")
                raise
            for state in optimizer.states.values():
                check_state(state, name)
                _check_copies(state, optimizer)
            if step and (optimizer.weights != start).any():
                return
        raise UserError(
            f"{name}.update changed no weight in {_TRIAL_STEPS} trial steps. Change `weight` in "
            "place, with `weight -= ...`: `weight = ...` only makes a new array."
        )


def _check_copies(state: dict[str, Any], optimizer: Optimizer) -> None:
    """The next step overwrites `weight` and `grad`, and so any view of them."""
    for key, x in state.items():
        for name, flat in (("weight", optimizer.weights), ("grad", optimizer.grads)):
            if isinstance(x, np.ndarray) and np.may_share_memory(x, flat):
                raise UserError(
                    f"{type(optimizer).__name__} keeps `{name}` itself in state[{key!r}], but the "
                    f"next step overwrites that array. Keep {name}.copy()."
                )


def take_plugins(
    settings: dict[str, Any], from_file: dict[str, Any]
) -> tuple[dict[str, Any], Plugins]:
    """The settings, with a name in place of each piece of code, and that code."""
    settings, own = dict(settings), {}
    for kind, stock in _STOCK.items():
        code = from_file.get(kind) if settings.get(kind) is None else settings[kind]
        if code is None:
            continue
        if isinstance(code, str | os.PathLike):
            code = find(os.fspath(code), f"--{kind}", stock)
        if isinstance(code, Optimizer):
            raise UserError(
                f"optimizer= takes the class, {type(code).__name__}, not an object of it. To set "
                "its keywords, use functools.partial."
            )
        if not callable(code):
            raise UserError(
                f"--{kind} must be {', '.join(stock)}, FILE.py:NAME or {_WANTED[kind]}, not "
                f"{reprlib.repr(code)}."
            )
        name = next((name for name in stock if stock[name] is code), None)
        if name is None:
            name, own[kind] = _name_of(code), code
            name = f"your {name}" if name.lower() in stock else name
        settings[kind] = name
    return settings, Plugins(callbacks=_callbacks(settings.pop("callbacks", None)), **own)


def _name_of(code: _Code) -> str:
    """A name that is the same in every process. A partial's includes its plain keywords."""
    if isinstance(code, partial):
        plain = bool, int, float, str, tuple
        keywords = [f"{k}={v!r}" for k, v in sorted(code.keywords.items()) if isinstance(v, plain)]
        return f"{_name_of(code.func)}({', '.join(keywords)})"
    return getattr(code, "__name__", type(code).__name__)


def _callbacks(given: Any) -> tuple[Callback, ...]:
    callbacks = () if given is None else given if isinstance(given, list | tuple) else [given]
    for callback in callbacks:
        if not callable(callback) or isinstance(callback, type):
            raise UserError(f"callbacks= takes a list of functions, not {reprlib.repr(callback)}.")
        what = f"The callback {_name_of(callback)}"
        _check_call(callback, what, "(step, model, metrics)", *range(3))
    return tuple(callbacks)


def _parameters(code: _Code) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(code).parameters
    except ValueError:  # a built-in may have no signature
        return {}


def _check_call(code: _Code, what: str, form: str, /, *arguments: Any, **keywords: Any) -> None:
    try:
        inspect.signature(code).bind(*arguments, **keywords)
    except TypeError as error:
        raise UserError(f"{what} must take {form}: {error}.") from None
    except ValueError:  # a built-in may have no signature
        pass


def _set_twice(name: str, key: str, own: Any, setting: Any) -> UserError:
    return UserError(
        f"The optimiser {name} sets {key} to {own}, but the run's settings make it {setting}. "
        "Give it as a setting of the run alone."
    )
