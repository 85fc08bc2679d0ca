"""Tiny random models of each published kind, and the same padded batch through both libraries.

`python -m tests.pretrained.tiny` rewrites `stored/`, where each is saved by `transformers` with its
outputs, so that the loaders are tested without it.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np

import minitransformer as mt

STORED = Path(__file__).with_name("stored")
KINDS = "gpt2", "llama", "bert", "vit", "t5", "flan", "marian"
TRANSLATORS = "t5", "flan", "marian"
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
    elif kind == "marian":
        sizes = {"d_model": 8, "encoder_layers": 2, "decoder_layers": 1, "scale_embedding": True}
        for stack in ("encoder", "decoder"):
            sizes |= {f"{stack}_ffn_dim": 12, f"{stack}_attention_heads": 2}
        pad = len(marian_vocabulary()[0]) - 1
        marks = {"pad_token_id": pad, "decoder_start_token_id": pad, "vocab_size": pad + 1}
        model = hf.MarianMTModel(
            hf.MarianConfig(
                activation_function="swish", max_position_embeddings=64, **sizes | marks
            )
        )
        model.generation_config.bad_words_ids = [[pad]]
    else:
        tasks = {
            f"translation_en_to_{code}": {"prefix": f"to {name} "}
            for code, name in (("de", "German"), ("fr", "French"))
        }
        sizes = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 2, "num_heads": 2}
        reach = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 7}
        if kind == "flan":
            sizes |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
            sizes |= {"num_decoder_layers": 1}
        model = hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=len(WORDS), decoder_start_token_id=0, **sizes, **reach)
        )
        model.config.task_specific_params = tasks
        if kind == "flan":
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    torch.manual_seed(3)
    for parameter in model.parameters():
        if parameter.requires_grad:  # which Marian's sinusoids do not
            parameter.data.normal_(0, 0.6)
    if kind == "marian":
        model.final_logits_bias.normal_(0, 0.6)
    return model.eval()


def marian_vocabulary():
    """As in OPUS-MT: a SentencePiece model for each side, the end first and padding last."""
    import sentencepiece

    pieces, files = ["</s>", "<unk>", ">>de<<", ">>fr<<"], {}
    for side, text in (("source", "a dog sees the cat"), ("target", "ein Hund sieht die Katze")):
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text]),
            model_writer=proto,
            model_type="bpe",
            vocab_size=28,
            normalization_rule_name="identity",
            minloglevel=2,
        )
        files[f"{side}.spm"] = proto.getvalue()
        cutter = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
        pieces += map(cutter.id_to_piece, range(3, 28))
    return {piece: i for i, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}, files


def their_logits(kind, model):
    import torch

    ids, real, segments, target, images = map(torch.tensor, (IDS, REAL, SEGMENTS, TARGET, IMAGES))
    if kind == "vit":
        return model(images).logits
    if kind in TRANSLATORS:
        return model(ids, attention_mask=real, decoder_input_ids=target).logits
    more = {"token_type_ids": segments} if kind == "bert" else {}
    return model(ids, attention_mask=real.long(), **more).logits[real]


def our_logits(model):
    lengths = np.array(LENGTHS)
    if isinstance(model, mt.ViT):
        return model(IMAGES)
    if isinstance(model, mt.Transformer):
        return model.logits(model.decode(TARGET, model.encode(IDS, lengths), lengths))
    return (model(IDS, lengths, SEGMENTS) if isinstance(model, mt.BERT) else model(IDS))[REAL]


def their_greedy(kind, model):
    """The words that follow "a dog", or translate it. Like us, it may not write padding for T5."""
    import torch

    if kind == "marian":
        import transformers as hf

        tokenizer = hf.AutoTokenizer.from_pretrained(STORED / kind)
        inputs = tokenizer(">>de<< a dog", return_tensors="pt")
        rules = {"begin_suppress_tokens": [0], "forced_eos_token_id": None}
        ids = model.generate(**inputs, max_new_tokens=inputs.input_ids.shape[1] + 49, **rules)
        return tokenizer.decode(ids[0], skip_special_tokens=True).split()
    if kind in TRANSLATORS:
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
    if kind != "marian":
        (folder / "generation_config.json").unlink(missing_ok=True)
    expected = {"logits": their_logits(kind, model).detach().double().numpy().round(5).tolist()}
    if kind == "vit":
        (folder / "preprocessor_config.json").write_text('{"size": 6, "image_std": [1, 2, 4]}\n')
    elif kind == "marian":
        numbers, files = marian_vocabulary()
        for name, data in (files | {"vocab.json": json.dumps(numbers).encode()}).items():
            (folder / name).write_bytes(data)
    else:
        write_tokenizer(kind, folder)
    if kind not in ("bert", "vit"):
        expected["greedy"] = their_greedy(kind, model)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        store(name)
