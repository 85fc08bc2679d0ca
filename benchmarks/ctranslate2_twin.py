"""A trained run as a CTranslate2 model, with the same float32 weights."""

from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import TransformerSpec

import minitransformer as mt


def export(translator: mt.Translator, folder: Path) -> None:
    """Write the model. Its tokens are our ids as text, so that both sides share one tokeniser."""
    config, weights = translator.model.config, translator.model.weights()
    if config.d_k or config.d_v or config.positions != "sinusoidal":
        raise SystemExit("This export needs sinusoids, and heads of size d_model / heads.")
    later = "kv_heads", "activation", "norm_type", "norm_eps", "bias", "embedding_scale"
    if any(getattr(config, name) != getattr(mt.ModelConfig(), name) for name in later):
        raise SystemExit("This export takes none of the settings that came after the paper.")
    layers = config.layers, config.decoder_depth
    spec = TransformerSpec.from_config(layers, config.heads, pre_norm=config.norm == "pre")

    def linear(theirs: Any, at: str, *parts: str) -> None:
        theirs.weight = np.concatenate([weights[f"{at}.{part}.weight"].T for part in parts]).copy()
        theirs.bias = np.concatenate([weights[f"{at}.{part}.bias"] for part in parts])

    def norm(theirs: Any, at: str) -> None:
        theirs.gamma, theirs.beta = weights[f"{at}.gain"], weights[f"{at}.bias"]

    def sublayer(theirs: Any, linears: Any, at: str, *groups: str) -> None:
        norm(theirs.layer_norm, f"{at}.norm")
        for target, group in zip(linears, groups, strict=True):
            linear(target, f"{at}.layer", *group.split())

    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        waves = mt.nn.sinusoids(config.max_length + 1, config.d_model)
        stack.position_encodings.encodings = waves.astype(np.float32)
        if config.norm == "pre":
            norm(stack.layer_norm, f"{name}_norm")
        for i, layer in enumerate(stack.layer):
            at, own, ffn = f"{name}.{i}", layer.self_attention, layer.ffn
            sublayer(own, own.linear, f"{at}.self_attention", "query key value", "output")
            sublayer(ffn, (ffn.linear_0, ffn.linear_1), f"{at}.feed_forward", "widen", "narrow")
            if name == "decoder":
                groups = "query", "key value", "output"
                sublayer(layer.attention, layer.attention.linear, f"{at}.cross_attention", *groups)
    table = weights["embedding.table"]
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table

    vocabulary = ["0", "<unk>", "<s>", "</s>", *map(str, range(4, len(table)))]
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.add_source_eos, spec.config.layer_norm_epsilon = True, 1e-5
    spec.validate()
    spec.optimize()
    spec.save(str(folder))
