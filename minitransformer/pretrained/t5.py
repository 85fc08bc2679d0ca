"""T5, and its gated and untied successors (T5 1.1 and Flan-T5), in our `T5`."""

from typing import Any

from minitransformer.config import ModelConfig
from minitransformer.models import T5
from minitransformer.pretrained.terms import Family, Renamer, Settings

__all__ = ["FAMILY"]


def _settings(theirs: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs.alias(hidden_size="d_model", head_dim="d_kv")
    theirs.alias(num_attention_heads="num_heads", num_hidden_layers="num_layers")
    gated = theirs.only("feed_forward_proj", "relu", "gated-gelu") != "relu"
    theirs.only("is_gated_act", gated)
    theirs.only("dense_act_fn", "gelu_new" if gated else "relu")
    # Just the tied ones scale. transformers 5 calls them all tied, and says which scale.
    tied = theirs.flag("tie_word_embeddings", True)
    tied = theirs.only("scale_decoder_outputs", tied, False)
    buckets = theirs.size("relative_attention_num_buckets", 32)
    reach = theirs.size("relative_attention_max_distance", 128)
    if not 4 <= buckets < 2 * reach:
        raise theirs.refusal("relative_attention_num_buckets", f"4 to {2 * reach - 1} make sense")
    layers = theirs.size("num_layers")
    decoder_layers = theirs.size("num_decoder_layers", layers)
    return {
        "layers": layers,
        "decoder_layers": None if decoder_layers == layers else decoder_layers,
        "d_model": theirs.size("d_model"),
        "d_ff": theirs.size("d_ff"),
        "heads": theirs.size("num_heads"),
        "d_k": theirs.size("d_kv"),
        "d_v": theirs.size("d_kv"),
        "max_length": theirs.size("n_positions", 512),
        "vocab_size": theirs.size("vocab_size"),
        "norm_type": "rms",
        "norm_eps": theirs.get("layer_norm_epsilon", 1e-6),
        "bias": False,
        "activation": "geglu" if gated else "relu",
        "tie_embeddings": tied,
    }, {"buckets": buckets, "reach": reach}


def _rename(move: Renamer, config: ModelConfig) -> None:
    ties = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    if not config.tie_embeddings and "shared.weight" in move.theirs:
        # A model that transformers 5 built is always tied, whatever it was told.
        move.theirs.setdefault("lm_head.weight", move.theirs["shared.weight"].copy())
    move.tables(config.tie_embeddings, "shared.weight", *ties)
    table = "relative_attention_bias.weight"
    move.ignore(f"decoder.block.0.layer.1.EncDecAttention.{table}")  # stored, but never used
    for stack, layers in (("encoder", config.layers), ("decoder", config.decoder_depth)):
        move.norm(f"{stack}_norm", f"{stack}.final_layer_norm", bias=False)
        first = f"{stack}.block.0.layer.0.SelfAttention"
        move.copy(f"{stack}.0.self_attention.layer.table", f"{first}.{table}")
        cross = ["cross_attention"] if stack == "decoder" else []
        for i in range(layers):
            for place, part in enumerate(["self_attention", *cross, "feed_forward"]):
                _sublayer(move, config, f"{stack}.{i}.{part}", f"{stack}.block.{i}.layer.{place}")


def _sublayer(move: Renamer, config: ModelConfig, ours: str, theirs: str) -> None:
    move.norm(f"{ours}.norm", f"{theirs}.layer_norm", bias=False)
    if ours.endswith("feed_forward"):
        first = (
            {"widen": "wi"} if config.activation == "relu" else {"gate": "wi_0", "widen": "wi_1"}
        )
        for part, name in (first | {"narrow": "wo"}).items():
            move.linear(f"{ours}.layer.{part}", f"{theirs}.DenseReluDense.{name}", bias=False)
    else:
        kind = "SelfAttention" if ours.endswith("self_attention") else "EncDecAttention"
        move.attention(ours, f"{theirs}.{kind}", "q k v o", bias=False)


_HARMLESS = "dropout_rate classifier_dropout initializer_factor prefix"
_RECIPE = {"lr": 1e-3, "dropout": 0.0}
FAMILY = Family(
    "translation", ("T5ForConditionalGeneration",), T5, _settings, _rename, _HARMLESS, _RECIPE
)
