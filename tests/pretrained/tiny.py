"""Tiny random models of each published kind, and the same padded batch through both libraries.

`python -m tests.pretrained.tiny` rewrites `stored/`, where each is saved by `transformers` with its
outputs, so that the loaders are tested without it.
"""

import json
from pathlib import Path

import numpy as np

import minitransformer as mt

STORED = Path(__file__).with_name("stored")
KINDS = "gpt2", "llama", "bert", "vit", "t5"
_MARKS = ["<pad>", "</s>", "<unk>", "[MASK]", "[CLS]", "[SEP]"]
WORDS = [*_MARKS, "a", "dog", "sees", "the", "cat", "to", "German", "French", "ein", "Hund"]
IDS, LENGTHS = np.array([[6, 7, 8, 9, 10, 7, 8, 6, 1], [9, 10, 1, 0, 0, 0, 0, 0, 0]]), [9, 3]
REAL = np.arange(9) < np.array(LENGTHS)[:, None]
SEGMENTS, TARGET = IDS % 2, IDS[::-1, :7].copy()
IMAGES = np.sin(np.arange(2 * 3 * 6 * 6, dtype="f4")).reshape(2, 3, 6, 6)


def theirs(kind):
    """Every weight is random: gains of 1 and biases of 0 would hide a mix-up."""
    import torch
    import transformers as hf

    text = {"vocab_size": len(WORDS), "bos_token_id": 1, "eos_token_id": 1}
    encoder = {
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 12,
    }
    if kind == "gpt2":
        model = hf.GPT2LMHeadModel(
            hf.GPT2Config(n_embd=8, n_layer=2, n_head=2, n_inner=12, n_positions=32, **text)
        )
    elif kind == "llama":
        more = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
        rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
        model = hf.LlamaForCausalLM(
            hf.LlamaConfig(tie_word_embeddings=True, **encoder | more | rope | text)
        )
    elif kind == "bert":
        sizes = {"vocab_size": len(WORDS), "max_position_embeddings": 16}
        model = hf.BertForMaskedLM(hf.BertConfig(**sizes, **encoder))
    elif kind == "vit":
        names = dict(enumerate(["cat", "dog", "bird"]))
        model = hf.ViTForImageClassification(
            hf.ViTConfig(image_size=6, patch_size=2, id2label=names, **encoder)
        )
    else:
        tasks = {
            f"translation_en_to_{code}": {"prefix": f"to {name} "}
            for code, name in (("de", "German"), ("fr", "French"))
        }
        sizes = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 2, "num_heads": 2}
        reach = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 7}
        model = hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=len(WORDS), decoder_start_token_id=0, **sizes, **reach)
        )
        model.config.task_specific_params = tasks
    torch.manual_seed(3)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.6)
    return model.eval()


def their_logits(kind, model):
    import torch

    ids, real, segments, target, images = map(torch.tensor, (IDS, REAL, SEGMENTS, TARGET, IMAGES))
    if kind == "vit":
        return model(images).logits
    if kind == "t5":
        return model(ids, attention_mask=real, decoder_input_ids=target).logits
    more = {"token_type_ids": segments} if kind == "bert" else {}
    return model(ids, attention_mask=real.long(), **more).logits[real]


def our_logits(model):
    lengths = np.array(LENGTHS)
    if isinstance(model, mt.ViT):
        return model(IMAGES)
    if isinstance(model, mt.T5):
        return model.logits(model.decode(TARGET, model.encode(IDS, lengths), lengths))
    return (model(IDS, lengths, SEGMENTS) if isinstance(model, mt.BERT) else model(IDS))[REAL]


def their_greedy(kind, model):
    """The words that follow "a dog", or translate it. Like us, it may not write padding for T5."""
    import torch

    if kind == "t5":
        rules = {"suppress_tokens": [0], "begin_suppress_tokens": [1], "max_new_tokens": 54}
        ids = model.generate(torch.tensor([[11, 12, 6, 7, 1]]), **rules)[0, 1:]
    else:
        ids = model.generate(torch.tensor([[6, 7]]), max_new_tokens=20, do_sample=False)[0, 2:]
    return [WORDS[i] for i in ids if i != 1]


def write_tokenizer(kind, folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if kind == "bert":
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 5), ("[CLS]", 4))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def store(kind):
    model, folder = theirs(kind), STORED / kind
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    expected = {"logits": their_logits(kind, model).detach().double().numpy().round(5).tolist()}
    if kind == "vit":
        (folder / "preprocessor_config.json").write_text('{"size": 6, "image_std": [1, 2, 4]}\n')
    else:
        write_tokenizer(kind, folder)
    if kind in ("gpt2", "llama", "t5"):
        expected["greedy"] = their_greedy(kind, model)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name in KINDS:
        store(name)
