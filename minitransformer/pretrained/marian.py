"""Marian, the family of the OPUS-MT translators, in our `Marian`."""

from typing import Any

import numpy as np

from minitransformer.config import ModelConfig
from minitransformer.errors import UserError
from minitransformer.models import Marian
from minitransformer.models.marian import sines_then_cosines
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY"]

_NORMS = {"self_attention": "self_attn", "cross_attention": "encoder_attn", "feed_forward": "final"}


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.alias(hidden_size="d_model", num_attention_heads="encoder_attention_heads")
    theirs.alias(num_hidden_layers="encoder_layers")
    for key in ("share_encoder_decoder_embeddings", "tie_word_embeddings"):
        theirs.only(key, True)
    theirs.only("static_position_embeddings", True)
    for key in ("normalize_before", "normalize_embedding", "add_final_layer_norm"):
        theirs.only(key, False)
    for part in ("ffn_dim", "attention_heads"):
        theirs.only(f"decoder_{part}", theirs.size(f"encoder_{part}"))
    theirs.only("decoder_vocab_size", theirs.size("vocab_size"))
    return {
        "layers": theirs.size("encoder_layers"),
        "decoder_layers": theirs.size("decoder_layers"),
        "d_model": theirs.size("d_model"),
        "d_ff": theirs.size("encoder_ffn_dim"),
        "heads": theirs.size("encoder_attention_heads"),
        "max_length": theirs.size("max_position_embeddings", 1024),
        "vocab_size": theirs.size("vocab_size"),
        "norm": "post",
        "activation": theirs.activation("activation_function", "gelu"),
        "embedding_scale": None if theirs.flag("scale_embedding", False) else 1.0,
    }, {}


def _rename(move: Renamer, config: ModelConfig) -> None:
    move.without("model.")
    move.tables(True, "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    move.row("token_bias", "final_logits_bias", config.vocab_size)
    for stack, layers in (("encoder", config.layers), ("decoder", config.decoder_depth)):
        _check_positions(move, f"{stack}.embed_positions.weight", config)
        cross = ["cross_attention"] if stack == "decoder" else []
        for ours, theirs in ((f"{stack}.{i}", f"{stack}.layers.{i}") for i in range(layers)):
            for part in ("self_attention", *cross):
                names = "q_proj k_proj v_proj out_proj"
                move.attention(f"{ours}.{part}", f"{theirs}.{_NORMS[part]}", names)
            move.linear(f"{ours}.feed_forward.layer.widen", f"{theirs}.fc1")
            move.linear(f"{ours}.feed_forward.layer.narrow", f"{theirs}.fc2")
            for part in ("self_attention", *cross, "feed_forward"):
                move.norm(f"{ours}.{part}.norm", f"{theirs}.{_NORMS[part]}_layer_norm")


def _check_positions(move: Renamer, name: str, config: ModelConfig) -> None:
    """Older files store the sinusoids, perhaps in 16 bits."""
    if name in move.theirs:
        stored, waves = move.take(name), sines_then_cosines(config.max_length, config.d_model)
        if stored.shape != waves.shape or not np.allclose(stored, waves, atol=1e-2):
            raise UserError(f"{name} is not Marian's table of sinusoids.")


_HARMLESS = """
    dropout activation_dropout attention_dropout encoder_layerdrop decoder_layerdrop init_std
    classif_dropout classifier_dropout add_bias_logits extra_pos_embeddings
    do_blenderbot_90_layernorm force_bos_token_to_be_generated prefix
"""
_RECIPE = {"lr": 5e-5, "dropout": 0.1}
FAMILY = Family("translation", ("MarianMTModel",), Marian, _settings, _rename, _HARMLESS, _RECIPE)
