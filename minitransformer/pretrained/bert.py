"""BERT in our `BERT`."""

from typing import Any

from minitransformer.config import ModelConfig
from minitransformer.models import BERT
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY", "encoder_settings"]


def encoder_settings(theirs: Settings) -> dict[str, Any]:
    """ViT uses the same names."""
    return {
        "layers": theirs.size("num_hidden_layers"),
        "d_model": theirs.size("hidden_size"),
        "d_ff": theirs.size("intermediate_size"),
        "heads": theirs.size("num_attention_heads"),
        "positions": "learned",
        "activation": theirs.only("hidden_act", "gelu"),
        "norm_eps": theirs.get("layer_norm_eps", 1e-12),
    }


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.only("position_embedding_type", "absolute")
    theirs.only("type_vocab_size", 2)
    theirs.only("is_decoder", False)
    theirs.only("tie_word_embeddings", True)
    return encoder_settings(theirs) | {
        "norm": "post",
        "max_length": theirs.size("max_position_embeddings"),
        "vocab_size": theirs.size("vocab_size"),
    }, {}


def _rename(move: Renamer, config: ModelConfig) -> None:
    move.without("bert.")
    move.without("cls.")
    move.copy("embedding.table", "embeddings.word_embeddings.weight", "predictions.decoder.weight")
    move.copy("positions.table", "embeddings.position_embeddings.weight")
    move.copy("segments.table", "embeddings.token_type_embeddings.weight")
    move.norm("first_norm", "embeddings.LayerNorm")
    for i in range(config.layers):
        ours, theirs = f"layers.{i}", f"encoder.layer.{i}"
        names = "self.query self.key self.value output.dense"
        move.attention(f"{ours}.self_attention", f"{theirs}.attention", names)
        move.norm(f"{ours}.self_attention.norm", f"{theirs}.attention.output.LayerNorm")
        move.linear(f"{ours}.feed_forward.layer.widen", f"{theirs}.intermediate.dense")
        move.linear(f"{ours}.feed_forward.layer.narrow", f"{theirs}.output.dense")
        move.norm(f"{ours}.feed_forward.norm", f"{theirs}.output.LayerNorm")
    move.linear("head", "predictions.transform.dense")
    move.norm("head_norm", "predictions.transform.LayerNorm")
    move.copy("token_bias", "predictions.bias", "predictions.decoder.bias")
    move.ignore("embeddings.position_ids")
    for head in (
        "pooler.dense",
        "seq_relationship",
    ):  # for guessing whether one text follows another
        move.ignore(f"{head}.weight", f"{head}.bias")


_HARMLESS = """
    attention_probs_dropout_prob hidden_dropout_prob classifier_dropout directionality pooler_type
    pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head
"""
_ARCHITECTURES = "BertForMaskedLM", "BertForPreTraining"
FAMILY = Family("filling", _ARCHITECTURES, BERT, _settings, _rename, _HARMLESS)
