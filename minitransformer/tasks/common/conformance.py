"""Whether an object has the methods of a Protocol in `interfaces`, with the right arguments."""

import inspect
from contextlib import suppress

from minitransformer.errors import UserError

__all__ = ["check_methods"]


def check_methods(value: object, protocol: type) -> None:
    name = type(value).__name__
    wanted = {
        method: list(inspect.signature(function).parameters.values())[1:]  # without self
        for kind in protocol.__mro__
        if kind.__module__ == protocol.__module__
        for method, function in vars(kind).items()
        if inspect.isfunction(function) and function.__module__ == protocol.__module__
    }
    calls = {method: f"{method}({', '.join(p.name for p in ps)})" for method, ps in wanted.items()}
    see = f"See mt.interfaces.{protocol.__name__}."
    if missing := [calls[m] for m in wanted if not callable(getattr(value, m, None))]:
        raise UserError(f"{name} lacks {', '.join(missing)}. {see}")
    for method, parameters in wanted.items():
        if all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters):
            try:
                with suppress(ValueError):  # a compiled method may have no signature
                    inspect.signature(getattr(value, method)).bind(*parameters)
            except TypeError as error:
                raise UserError(
                    f"{name} cannot take the call {calls[method]}: {error}. {see}"
                ) from None
