"""Other people's weights in our models, from Hugging Face or a folder, with no PyTorch.

`source.py` finds and reads the files. A file for each family says how its settings and tensors
are ours under other names, and `loading.py` puts the two together. `saving.py` goes back.
"""

from minitransformer.pretrained.loading import Published, load_pretrained, open_published
from minitransformer.pretrained.source import is_published

__all__ = ["Published", "is_published", "load_pretrained", "open_published"]
