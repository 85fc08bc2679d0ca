"""Our model written the usual way in PyTorch: the tests' oracle and the benchmarks' rival."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from minitransformer.config import ModelConfig
from minitransformer.data.batching import Batch
from minitransformer.data.tokenizer import PAD
from minitransformer.models import Transformer
from minitransformer.optim.flat import FlatParameters


class Twin(nn.Module):
    """PyTorch's own layers, with dropout only where the paper (and so our model) has it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        D, pre = config.d_model, config.norm == "pre"
        shape = D, config.heads, config.d_ff, config.dropout

        def stack(kind: type, depth: int) -> nn.ModuleList:
            layers = [kind(*shape, batch_first=True, norm_first=pre) for _ in range(depth)]
            for layer in layers:
                layer.dropout = nn.Identity()  # the one inside the feed-forward layer
                for part in layer.children():
                    if isinstance(part, nn.MultiheadAttention):
                        part.dropout = 0.0
            return nn.ModuleList(layers)

        self.embedding = nn.Embedding(config.vocab_size, D)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = stack(nn.TransformerEncoderLayer, config.layers)
        self.decoder = stack(nn.TransformerDecoderLayer, config.decoder_depth)
        self.encoder_norm = nn.LayerNorm(D) if pre else nn.Identity()
        self.decoder_norm = nn.LayerNorm(D) if pre else nn.Identity()
        rates = 10000 ** (-torch.arange(0, D, 2, dtype=torch.float64) / D)
        angles = torch.outer(torch.arange(config.max_length, dtype=torch.float64), rates)
        self.waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def adopt(self, weights: dict[str, np.ndarray], device: str = "cpu") -> "Twin":
        """Take our model's weights, and their precision."""
        state = {name: torch.tensor(x) for name, x in torch_names(weights).items()}
        dtype = state["embedding.weight"].dtype
        self.to(dtype).load_state_dict(state)
        self.waves = self.waves.to(device, dtype)
        return self.to(device)

    def give_back(self, model: Transformer) -> None:
        """The reverse of `adopt`: numbering our entries shows where each of them went."""
        flat = FlatParameters(model.parameters())
        views, state = flat.views(np.arange(flat.weights.size)), self.state_dict()
        numbers = {name: views[p] for name, p in model.named_parameters().items()}
        for name, places in torch_names(numbers).items():
            flat.weights[places] = state[name].numpy()

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        scale = self.embedding.embedding_dim**0.5
        return self.dropout(self.embedding(ids) * scale + self.waves[: ids.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        padding, T = source == PAD, target.shape[1]
        x = self._embed(source)
        for layer in self.encoder:
            x = layer(x, src_key_padding_mask=padding)
        memory, x = self.encoder_norm(x), self._embed(target)
        future = torch.ones(T, T, dtype=torch.bool, device=x.device).triu(1)
        for layer in self.decoder:
            x = layer(x, memory, future, memory_key_padding_mask=padding, tgt_is_causal=True)
        return functional.linear(self.decoder_norm(x), self.embedding.weight)

    def loss(
        self, source: torch.Tensor, target: torch.Tensor, labels: torch.Tensor, smoothing: float
    ) -> torch.Tensor:
        """The mean over real tokens."""
        logits = self(source, target).flatten(0, 1)
        return functional.cross_entropy(
            logits, labels.flatten(), ignore_index=PAD, label_smoothing=smoothing
        )


def tensors(batch: Batch, device: str = "cpu") -> list[torch.Tensor]:
    arrays = batch.source, batch.target, batch.labels
    return [torch.tensor(array, dtype=torch.long, device=device) for array in arrays]


def torch_names(ours: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Our weights, or their gradients, under PyTorch's names and in its layout."""
    theirs = {"embedding.weight": ours["embedding.table"]}

    def linear(new: str, *old: str) -> None:
        theirs[f"{new}weight"] = np.concatenate([ours[f"{name}.weight"].T for name in old])
        theirs[f"{new}bias"] = np.concatenate([ours[f"{name}.bias"] for name in old])

    def norm(new: str, old: str) -> None:
        theirs[f"{new}.weight"], theirs[f"{new}.bias"] = ours[f"{old}.gain"], ours[f"{old}.bias"]

    for at in {".".join(n.split(".")[:2]) for n in ours if n.startswith(("encoder.", "decoder."))}:
        attentions = {"self_attention": "self_attn", "cross_attention": "multihead_attn"}
        if at.startswith("encoder"):
            del attentions["cross_attention"]
        for old, new in attentions.items():
            parts = (f"{at}.{old}.layer.{part}" for part in ("query", "key", "value"))
            linear(f"{at}.{new}.in_proj_", *parts)
            linear(f"{at}.{new}.out_proj.", f"{at}.{old}.layer.output")
        linear(f"{at}.linear1.", f"{at}.feed_forward.layer.widen")
        linear(f"{at}.linear2.", f"{at}.feed_forward.layer.narrow")
        for number, old in enumerate([*attentions, "feed_forward"], 1):
            norm(f"{at}.norm{number}", f"{at}.{old}.norm")
    for name in ("encoder_norm", "decoder_norm"):
        if f"{name}.gain" in ours:
            norm(name, name)
    return theirs
