"""LLaMA's architecture (Touvron et al. 2023), which SmolLM2 shares, in our `GPT`."""

from typing import Any

from minitransformer.config import KINDS, ModelConfig
from minitransformer.models import GPT
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY"]


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.only("hidden_act", "silu")
    theirs.only("rope_scaling", None)
    theirs.only("partial_rotary_factor", 1)
    for key in ("attention_bias", "mlp_bias", "rope_interleaved"):
        theirs.only(key, False)
    rope = theirs.get("rope_parameters", {})
    plain = isinstance(rope, dict) and rope.keys() <= {"rope_type", "rope_theta"}
    if not plain or rope.get("rope_type", "default") != "default":
        raise theirs.refusal("rope_parameters", "only the default kind of RoPE is supported")
    width, heads = theirs.size("hidden_size"), theirs.size("num_attention_heads")
    return KINDS["llama"] | {
        "layers": theirs.size("num_hidden_layers"),
        "d_model": width,
        "d_ff": theirs.size("intermediate_size"),
        "heads": heads,
        "kv_heads": theirs.size("num_key_value_heads", heads),
        "d_k": theirs.size("head_dim", width // heads),
        "d_v": theirs.size("head_dim", width // heads),
        "max_length": min(theirs.size("max_position_embeddings", 2048), 16384),
        "vocab_size": theirs.size("vocab_size"),
        "norm_eps": theirs.get("rms_norm_eps", 1e-6),
        "rope_base": rope.get("rope_theta", theirs.get("rope_theta", 10000)),
        "tie_embeddings": theirs.flag("tie_word_embeddings", False),
    }, {}


def _rename(move: Renamer, config: ModelConfig) -> None:
    move.without("model.")
    move.tables(config.tie_embeddings, "embed_tokens.weight")
    move.norm("norm", "norm", bias=False)
    for at in (f"layers.{i}" for i in range(config.layers)):
        move.norm(f"{at}.self_attention.norm", f"{at}.input_layernorm", bias=False)
        move.norm(f"{at}.feed_forward.norm", f"{at}.post_attention_layernorm", bias=False)
        names = "q_proj k_proj v_proj o_proj"
        move.attention(f"{at}.self_attention", f"{at}.self_attn", names, bias=False)
        move.ignore(f"{at}.self_attn.rotary_emb.inv_freq")
        for ours, theirs in (("gate", "gate_proj"), ("widen", "up_proj"), ("narrow", "down_proj")):
            move.linear(f"{at}.feed_forward.layer.{ours}", f"{at}.mlp.{theirs}", bias=False)


_HARMLESS = "attention_dropout pretraining_tp is_llama_config"
_RECIPE = {"lr": 1e-4, "dropout": 0.0}
FAMILY = Family("generation", ("LlamaForCausalLM",), GPT, _settings, _rename, _HARMLESS, _RECIPE)
