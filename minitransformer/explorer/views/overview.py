"""What every view shares: the tokens, and the blocks of the map with their outputs."""

from typing import Any

from minitransformer import nn
from minitransformer.explorer.blocks import Block
from minitransformer.explorer.example import Example
from minitransformer.explorer.switches import switches_of
from minitransformer.explorer.views.attention import shown_calls

__all__ = ["overview", "views_of"]

_RELATIVE = nn.RotaryAttention, nn.AlibiAttention, nn.BucketAttention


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
        "notes": example.notes() + _left_out(example),
        "source": subject.spell(pair.source),
        "inputs": inputs,
        "labels": labels,
        "scored": pair.scored,
        "blocks": [_described(example, number) for number in range(len(example.layout.blocks))],
        "relative": any(isinstance(layer, _RELATIVE) for layer in subject.modules.values()),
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


def _left_out(example: Example) -> list[str]:
    count = len(example.attention) - len(shown_calls(example))
    why = "since they do not have one query and one key for each token"
    return [f"{count} of the model's calls of attention are not shown, {why}."] if count else []


def _described(example: Example, number: int) -> dict[str, Any]:
    block = example.layout.blocks[number]
    layer = example.subject.modules[block.name]
    is_pre, is_post = isinstance(layer, nn.PreNorm), isinstance(layer, nn.PostNorm)
    kinds = [kind for _, kind, own in shown_calls(example) if own == number]
    return {
        "name": block.name,
        "side": block.side,
        "layer": block.layer,
        "kind": _kind(block, layer, kinds),
        "residual": "pre" if is_pre else "post" if is_post else None,
        "output": example.seen.history[block.time][1].numpy()[0],
    }


def _kind(block: Block, layer: nn.Module, attention: list[str]) -> str:
    last = block.name.rpartition(".")[2]
    if len(attention) == 1:
        return "cross_attention" if attention == ["cross"] else "self_attention"
    if "position" in last:
        return "positions"
    if isinstance(layer, nn.Embedding):
        return "embedding"
    if last in ("norm", "encoder_norm", "decoder_norm"):
        return "norm"
    return "feed_forward" if last == "feed_forward" else "other"
