"""The Vision Transformer in our `ViT`."""

from typing import Any

from minitransformer.config import ModelConfig
from minitransformer.models import ViT
from minitransformer.pretrained.bert import encoder_settings
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY", "labels"]


def labels(theirs: Settings) -> list[str]:
    if (names := theirs.get("id2label")) is None:
        return [f"LABEL_{i}" for i in range(theirs.size("num_labels", 2))]
    if not names or not isinstance(names, dict) or names.keys() != {*map(str, range(len(names)))}:
        raise theirs.refusal("id2label", "it must name the classes from 0 up")
    return [str(names[str(i)]) for i in range(len(names))]


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.only("qkv_bias", True)
    theirs.only("tie_word_embeddings", True)
    side, patch = theirs.size("image_size", 224), theirs.size("patch_size", 16)
    if side % patch:
        raise theirs.refusal("patch_size", f"it must divide the side of {side}")
    shape = {"side": side, "patch": patch, "channels": theirs.only("num_channels", 3, 1)}
    sizes = {"max_length": 1 + (side // patch) ** 2}
    return encoder_settings(theirs) | sizes, shape | {"classes": len(labels(theirs))}


def _rename(move: Renamer, config: ModelConfig) -> None:
    move.without("vit.")
    # A convolution whose stride is its own width is a linear layer on each patch.
    filters = move.take("embeddings.patch_embeddings.projection.weight")  # (D, channels, P, P)
    move.ours["embedding.weight"] = filters.reshape(len(filters), -1).T.copy()
    move.copy("embedding.bias", "embeddings.patch_embeddings.projection.bias")
    move.ours["summary"] = move.take("embeddings.cls_token").reshape(-1)
    move.ours["positions.table"] = move.take("embeddings.position_embeddings")[0]
    for i in range(config.layers):
        ours, theirs = f"layers.{i}", f"encoder.layer.{i}"
        names = "attention.query attention.key attention.value output.dense"
        move.attention(f"{ours}.self_attention", f"{theirs}.attention", names)
        move.norm(f"{ours}.self_attention.norm", f"{theirs}.layernorm_before")
        move.norm(f"{ours}.feed_forward.norm", f"{theirs}.layernorm_after")
        move.linear(f"{ours}.feed_forward.layer.widen", f"{theirs}.intermediate.dense")
        move.linear(f"{ours}.feed_forward.layer.narrow", f"{theirs}.output.dense")
    move.norm("norm", "layernorm")
    move.linear("head", "classifier")


_HARMLESS = """
    attention_probs_dropout_prob hidden_dropout_prob encoder_stride pooler_act pooler_output_size
"""
FAMILY = Family(
    "classification", ("ViTForImageClassification",), ViT, _settings, _rename, _HARMLESS
)
