"""GPT-2 (Radford et al. 2019) in our `GPT`."""

from typing import Any

from minitransformer.config import ModelConfig
from minitransformer.models import GPT
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY"]


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.alias(hidden_size="n_embd", max_position_embeddings="n_positions")
    theirs.alias(num_attention_heads="n_head", num_hidden_layers="n_layer")
    theirs.only("scale_attn_weights", True)
    theirs.only("scale_attn_by_inverse_layer_idx", False)
    return {
        "layers": theirs.size("n_layer"),
        "d_model": theirs.size("n_embd"),
        "d_ff": theirs.size("n_inner", 4 * theirs.size("n_embd")),
        "heads": theirs.size("n_head"),
        "max_length": theirs.size("n_positions"),
        "vocab_size": theirs.size("vocab_size"),
        "positions": "learned",
        "activation": theirs.activation("activation_function", "gelu_new"),
        "norm_eps": theirs.get("layer_norm_epsilon", 1e-5),
        "tie_embeddings": theirs.flag("tie_word_embeddings", True),
    }, {}


def _rename(move: Renamer, config: ModelConfig) -> None:
    """Its matrices are (inputs, outputs) like ours, with queries, keys and values side by side."""
    move.without("transformer.")
    move.tables(config.tie_embeddings, "wte.weight")
    move.copy("positions.table", "wpe.weight")
    move.norm("norm", "ln_f")
    for i in range(config.layers):
        attention, feed_forward = f"layers.{i}.self_attention", f"layers.{i}.feed_forward"
        move.norm(f"{attention}.norm", f"h.{i}.ln_1")
        move.norm(f"{feed_forward}.norm", f"h.{i}.ln_2")
        move.ignore(f"h.{i}.attn.bias", f"h.{i}.attn.masked_bias")
        for kind in ("weight", "bias"):
            thirds = [f"{attention}.layer.{part}.{kind}" for part in ("query", "key", "value")]
            move.side_by_side(thirds, f"h.{i}.attn.c_attn.{kind}")
            move.copy(f"{attention}.layer.output.{kind}", f"h.{i}.attn.c_proj.{kind}")
            move.copy(f"{feed_forward}.layer.widen.{kind}", f"h.{i}.mlp.c_fc.{kind}")
            move.copy(f"{feed_forward}.layer.narrow.{kind}", f"h.{i}.mlp.c_proj.{kind}")


_HARMLESS = """
    attn_pdrop embd_pdrop resid_pdrop n_ctx n_special predict_special_tokens reorder_and_upcast_attn
    summary_activation summary_first_dropout summary_proj_to_labels summary_type summary_use_proj
"""
_RECIPE = {"lr": 1e-4, "dropout": 0.1}
FAMILY = Family("generation", ("GPT2LMHeadModel",), GPT, _settings, _rename, _HARMLESS, _RECIPE)
