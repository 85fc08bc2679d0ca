"""Whole models, assembled from the layers in `nn`: the paper's, and those that came after it."""

import minitransformer.models.fusion  # noqa: F401 (it gives the models their fused forms)
from minitransformer.models.bert import BERT
from minitransformer.models.gpt import GPT
from minitransformer.models.marian import Marian
from minitransformer.models.t5 import T5
from minitransformer.models.transformer import Transformer
from minitransformer.models.vit import ViT

__all__ = ["BERT", "GPT", "T5", "Marian", "Transformer", "ViT"]
