"""What every view shares: the tokens, and the blocks of the map with their outputs."""

from typing import Any

from minitransformer import nn
from minitransformer.explorer.blocks import Block
from minitransformer.explorer.example import Example
from minitransformer.explorer.switches import switches_of
from minitransformer.explorer.views.attention import shown_calls

__all__ = ["overview", "views_of"]


def overview(example: Example) -> dict[str, Any]:
    subject, pair = example.subject, example.pair
    if subject.task == "filling":
        inputs, labels = subject.spell(pair.inputs), subject.spell(pair.labels)
    else:  # spelled as one sequence, since a character may span tokens
        whole = subject.spell([pair.inputs[0], *pair.labels])
        inputs, labels = whole[:-1], whole[1:]
    return {
        "output": subject.text(example.ids, example.answer),
        "target": example.target,
        "log_p": example.total(example.log_p),
        "notes": example.notes(),
        "source": subject.spell(pair.source),
        "inputs": inputs,
        "labels": labels,
        "scored": pair.scored,
        "blocks": [_described(example, number) for number in range(len(example.layout.blocks))],
        "views": views_of(example),
    }


def views_of(example: Example) -> list[str]:
    applies = {
        "attention": shown_calls(example),
        "prediction": True,
        "beam": example.subject.task == "translation",
        "backward": True,
        "what_if": switches_of(example),
        "training": example.subject.trained.run_folder,
    }
    return [view for view in applies if applies[view]]


def _described(example: Example, number: int) -> dict[str, Any]:
    layout, block = example.layout, example.layout.blocks[number]
    layer = example.modules[block.name]
    is_pre, is_post = isinstance(layer, nn.PreNorm), isinstance(layer, nn.PostNorm)
    kinds = [kind for _, kind, own in shown_calls(example) if own == number]
    return {
        "name": block.name,
        "side": block.side,
        "layer": layout.layers(block.side).index(block.layer) if block.layer else None,
        "kind": _kind(block, layer, kinds),
        "residual": "pre" if is_pre else "post" if is_post else None,
        "output": layout.rows(block, example.seen.history[block.time][1].numpy()),
    }


def _kind(block: Block, layer: nn.Module, attention: list[str]) -> str:
    last = block.name.rpartition(".")[2]
    if attention:
        return "cross_attention" if "cross" in attention else "self_attention"
    if "position" in last:
        return "positions"
    if isinstance(layer, nn.Embedding):
        return "embedding"
    return "norm" if "norm" in last else "feed_forward" if last == "feed_forward" else "other"
