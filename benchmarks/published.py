"""Published weights in our models and in `transformers`: the same answers, and how fast?"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np

import minitransformer as mt
from benchmarks.contest import contest, machine
from minitransformer.data.batching import pad
from minitransformer.data.text import read_lines
from minitransformer.hardware.threads import usable_cores
from minitransformer.scoring import bleu_chrf

_MODELS = {
    "openai-community/gpt2": "AutoModelForCausalLM",
    "distilbert/distilgpt2": "AutoModelForCausalLM",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "google-bert/bert-base-uncased": "AutoModelForMaskedLM",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "google/flan-t5-small": "AutoModelForSeq2SeqLM",
}
_TEXTS = [
    "When the old lighthouse keeper retired last spring, the people of the island collected "
    "money for a small museum, which now shows his letters, his maps and his tools, and which "
    "is visited every summer by thousands of children from the towns along the coast. They",
    "The café opened in 1921, and",
    "Dogs",
]
_PREFIX, _TOKENS = "translate English to German: ", 50


def rival(name: str) -> tuple[Any, Any]:
    import torch
    import transformers as hf

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.set_num_threads(usable_cores())
    model = getattr(hf, _MODELS[name]).from_pretrained(name, dtype=torch.float32)
    reader = hf.ViTImageProcessorPil if "vit" in name else hf.AutoTokenizer
    return model.eval().requires_grad_(False), reader.from_pretrained(name)


def their_greedy(model: Any, tokenizer: Any, prompt: str, tokens: int) -> tuple[str, int]:
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=tokens, do_sample=False, num_beams=1)[0]
    new = ids[1:] if model.config.is_encoder_decoder else ids[inputs.input_ids.shape[1] :]
    text = tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return text, len(new)


def compare(name: str) -> tuple[float, bool, int]:
    """The largest difference in a padded batch's logits; whether the texts agree; their tokens.

    Each side makes its own inputs from the same texts or pictures.
    """
    import torch

    model, reader = rival(name)
    if "vit" in name:
        from PIL import Image

        rng, ours = np.random.default_rng(0), mt.ImageClassifier.load(name, device="cpu")
        pictures = [
            Image.fromarray(rng.integers(256, size=(n, 50, 3), dtype="u1")) for n in (9, 300)
        ]
        want = model(**reader(pictures, return_tensors="pt")).logits.numpy()
        got = ours.model(np.stack([ours._pictures.pixels(p) for p in pictures])).data
        same = ours.classify(pictures[0])[0].text == model.config.id2label[want[0].argmax()]
        return abs(got - want).max(), same, 0

    kind = mt.Translator if "t5" in name else mt.MaskFiller if "/bert" in name else mt.TextGenerator
    ours, prefix = kind.load(name, device="cpu"), _PREFIX if "t5" in name else ""
    reader.pad_token, reader.padding_side = reader.pad_token or reader.eos_token, "right"
    inputs = reader([prefix + text for text in _TEXTS], padding=True, return_tensors="pt")
    ids, lengths = pad(ours.tokenizer.encode(_TEXTS), reader.eos_token_id if prefix else None)
    real = inputs.attention_mask.numpy() == 1
    with mt.no_grad():
        if kind is mt.Translator:
            want = model(**inputs, decoder_input_ids=torch.tensor(ids).long()).logits
            got = ours.model.logits(
                ours.model.decode(ids, ours.model.encode(ids, lengths), lengths)
            )
        else:
            want = model(**inputs).logits
            got = ours.model(ids, lengths) if kind is mt.MaskFiller else ours.model(ids)
    error = abs(got.data - want.numpy())[real].max()

    if kind is mt.MaskFiller:
        text = "The capital of France is [MASK]."
        best = model(**reader(text, return_tensors="pt")).logits[0, -3].argmax()
        return error, ours.fill(text)[0][0].text == reader.decode(best), 1
    text, count = their_greedy(model, reader, prefix + _TEXTS[0], _TOKENS)
    if kind is mt.Translator:
        return error, ours.translate(_TEXTS[:1], beam=1)[0].startswith(text), count
    return error, ours.generate(_TEXTS[0], _TOKENS, temperature=0) == text, count


def agreement() -> None:
    """Compare each model's float32 logits on a padded batch, and their greedy text."""
    print(f"{'':38}{'largest difference':>19}  same text")
    for name in _MODELS:
        error, same, tokens = compare(name)
        what = f"{tokens} tokens" if tokens > 1 else "best guess"
        print(f"{name:38}{error:>19.1e}  {'yes' if same else 'NO'}, {what}", flush=True)


def _ours(name: str, tokens: int) -> Callable[[str], str]:
    return partial(
        mt.TextGenerator.load(name, device="cpu").generate, max_tokens=tokens, temperature=0
    )


def _theirs(name: str, tokens: int) -> Callable[[str], str]:
    model, tokenizer = rival(name)
    return lambda prompt: their_greedy(model, tokenizer, prompt, tokens)[0]


def speed(*, name: str = "openai-community/gpt2", tokens: int = 100, turns: int = 6) -> None:
    """Time cached greedy generation, from a long prompt and a short one in turn."""
    makers = {"ours": partial(_ours, name, tokens), "transformers": partial(_theirs, name, tokens)}
    results = contest(makers, _TEXTS[:1], [_TEXTS[turn % 2] for turn in range(turns)])
    print(f"{name}, {tokens} tokens; {machine()}")
    print(f"{'':14}{'median s':>9}{'time, relative to ours':>24}{'peak MB':>9}  same text")
    for who, result in results.items():
        ratio = results["ours"].speed_against(result)
        same = result.outputs == results["ours"].outputs
        print(
            f"{who:14}{statistics.median(result.seconds):>9.2f}{ratio:>23.2f}x"
            f"{result.peak_bytes / 1e6:>9,.0f}  {'yes' if same else 'NO'}"
        )


def bleu(*, test: tuple[Path, Path], lines: int = 500) -> None:
    """Score T5 through our beam search and through that of `transformers`, each as it comes.

    Theirs has the settings that T5's config.json gives for translation.
    """
    name = "google-t5/t5-small"
    sources, references = (list(read_lines(path))[:lines] for path in test)
    ours = mt.Translator.load(name, device="cpu").translate(sources)
    print(f"ours          BLEU {bleu_chrf.bleu(ours, references):.2f}", flush=True)
    model, tokenizer = rival(name)
    search = dict(model.config.task_specific_params["translation_en_to_de"])
    prefix, theirs = search.pop("prefix"), {}
    order = sorted(range(len(sources)), key=lambda i: len(sources[i]))
    for rows in (order[at : at + 16] for at in range(0, len(order), 16)):
        inputs = tokenizer([prefix + sources[i] for i in rows], padding=True, return_tensors="pt")
        texts = tokenizer.batch_decode(model.generate(**inputs, **search), skip_special_tokens=True)
        theirs |= dict(zip(rows, texts, strict=True))
    texts = [theirs[i] for i in range(len(sources))]
    same = np.mean([a == b for a, b in zip(ours, texts, strict=True)])
    print(
        f"transformers  BLEU {bleu_chrf.bleu(texts, references):.2f}; {same:.0%} of lines are ours"
    )


if __name__ == "__main__":
    app = cyclopts.App()
    for command in (agreement, speed, bleu):
        app.command(command)
    app()
