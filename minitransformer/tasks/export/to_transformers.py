"""A fine-tuned published model, back in the format that it came in."""

from pathlib import Path

from minitransformer.errors import UserError
from minitransformer.pretrained import Published
from minitransformer.pretrained.for_translation import ForTranslation
from minitransformer.pretrained.saving import write_published
from minitransformer.pretrained.vocabulary import PublishedVocabulary
from minitransformer.progress import printable
from minitransformer.tasks.common.building import Maker, ModelMaker
from minitransformer.tasks.common.inheritance import fine_tuning_config
from minitransformer.tasks.common.rebuilding import rebuilt
from minitransformer.tasks.common.trained import Trained

__all__ = ["write_transformers"]

_README = """\
# A fine-tuned model

It began as `{title}`, whose licence still applies. To use it, run
`pip install torch transformers sentencepiece`, and then this program in this folder:

```python
from transformers import {kind}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")
model = {kind}.from_pretrained(".")
inputs = tokenizer({text}, return_tensors="pt")
ids = model.generate(**inputs, max_new_tokens=100, num_beams=1, do_sample=False)
print(tokenizer.decode(ids[0], skip_special_tokens=True))
```
"""


def write_transformers(trained: Trained, folder: Path) -> None:
    vocabulary = trained.tokenizer
    if not isinstance(vocabulary, PublishedVocabulary):
        raise UserError(
            "The transformers format is for runs that began with --init-from a published model, "
            "and have its vocabulary. Export a translator of your own with --to ctranslate2."
        )
    published = Published.stored(vocabulary.to_bytes())
    family: ModelMaker = published.family.model  # type: ignore[assignment]
    maker = Maker.of(family, trained.task_name)
    if (probe := rebuilt(trained.model, fine_tuning_config(published), maker)) is None:
        raise UserError(
            f"transformers cannot express this {type(trained.model).__name__}: it computes "
            f"something other than the {published.model_type} that it began as."
        )
    write_published(probe.model.weights(), vocabulary, folder)
    kind, text = "AutoModelForCausalLM", '"Once upon a time"'
    if isinstance(vocabulary, ForTranslation):
        prefix = f"{vocabulary.prefix!r} + " if vocabulary.prefix else ""
        kind, text = "AutoModelForSeq2SeqLM", f'{prefix}"Your sentence."'
    title = " ".join(printable(vocabulary.title).replace("`", "'").split())
    readme = _README.format(title=title, kind=kind, text=text)
    (folder / "README.md").write_bytes(readme.encode())
