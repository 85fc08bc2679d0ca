"""Ablation: what the model does with some of its parts switched off."""

from typing import Any

from minitransformer.explorer.example import Example
from minitransformer.explorer.switches import is_shared, switched_off, switches_of

__all__ = ["costs", "without"]


def costs(example: Example) -> dict[str, Any]:
    """Each switch, and how far log P of the answer falls when it alone is off."""
    whole, found = example.total(example.log_p), []
    for switch in switches_of(example):
        with switched_off(example.subject.model, [switch]):
            cost = whole - example.total(example.log_probabilities())
        where = {"kind": switch.kind, "block": switch.block, "heads": switch.heads}
        found.append(where | {"cost": cost, "shared": is_shared(example, switch)})
    return {"switches": found}


def without(example: Example, numbers: list[int]) -> dict[str, Any]:
    subject, switches = example.subject, switches_of(example)
    with switched_off(subject.model, [switches[number] for number in dict.fromkeys(numbers)]):
        output = subject.text(example.ids, subject.answer(example.ids))
        return {"output": output, "log_p": example.total(example.log_probabilities())}
