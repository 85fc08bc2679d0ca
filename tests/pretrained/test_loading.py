"""The loaders, offline, on the tiny checkpoints that `transformers` wrote into `stored/`."""

import json
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import minitransformer as mt
from minitransformer.cli import main
from minitransformer.pretrained import is_published
from tests.pretrained.tiny import KINDS, STORED, WORDS, our_logits


def expected(kind):
    return json.loads((STORED / kind / "expected.json").read_text())


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("kind", KINDS)
def test_outputs(kind, kernels):
    with mt.use_kernels(kernels):
        logits = our_logits(mt.load_pretrained(STORED / kind)).data
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, expected(kind)["logits"], atol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generate(kind, capsys):
    flags = "--prompt", "a dog", "--temperature", "0", "--max-tokens", "20"
    main(["generate", str(STORED / kind), *flags])
    assert capsys.readouterr().out.split() == ["a", "dog", *expected(kind)["greedy"]]


def test_generation_stops_at_the_end_mark(altered):

    words = expected("llama")["greedy"]
    generator = mt.TextGenerator.load(altered("llama", eos_token_id=[1, WORDS.index(words[-1])]))
    assert generator.generate("a dog", temperature=0).split() == words[: words.index(words[-1])]
    assert generator.generate("", 3, seed=0) == generator.generate("", 3, seed=0)


def test_a_character_that_spans_tokens_comes_out_whole(altered):
    from tokenizers import Tokenizer, decoders, models

    folder = altered("gpt2")
    tokenizer = Tokenizer(models.BPE({"a": 0, "Ã": 1, "©": 2}, []))  # é is the bytes C3 and A9
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    generator = mt.TextGenerator.load(folder)
    assert list(generator._pieces([0], iter([1, 2, 0, 1]))) == ["é", "a", "\ufffd"]
    assert set(generator.generate("a", 50, temperature=9, seed=0)) <= set("aé\ufffd")


def test_t5_translates_scores_and_draws(tmp_path, capsys):
    t5, (source, output) = str(STORED / "t5"), (tmp_path / name for name in ("in", "out"))
    source.write_text("a dog\n\n")
    output.touch()
    main(["translate", t5, "-i", str(source), "-o", str(output), "--beam", "1"])
    assert output.read_text().split("\n") == [" ".join(expected("t5")["greedy"]), "", ""]
    main(["evaluate", t5, "--test", str(source), str(output), "--beam", "1"])
    assert "BLEU 100.00" in capsys.readouterr().out
    main(["plot", "attention", t5, "a dog", "-o", str(tmp_path / "heads.png"), "--layer", "1"])
    maps = mt.Translator.load(t5, to="fr").attention("a dog")
    assert maps.source == ["to", "French", "a", "dog", "</s>"]
    np.testing.assert_allclose(maps.decoder.sum(-1), 1, rtol=1e-5)
    with pytest.raises(mt.UserError, match="--to must be one of de, fr, not 'es'"):
        mt.Translator.load(t5, to="es")


def test_to_is_only_for_t5(run):
    with pytest.raises(mt.UserError, match="--to is for T5"):
        mt.Translator.load(run, to="de")


def test_fill():
    filler = mt.MaskFiller.load(STORED / "bert")
    p = mt.ops.softmax(filler.model(np.array([[4, 6, 3, 5]]))).data[0, 2]
    ((best, *_),) = filler.fill("a [MASK]")
    assert best == (filler.tokenizer.pieces([p.argmax()])[0], pytest.approx(p.max(), rel=1e-5))
    with pytest.raises(TypeError, match="one string, not list"):
        filler.fill(["a [MASK]"])


def test_a_t5_that_is_unscaled_but_has_one_table(altered):
    folder = altered("flan", lambda tensors: {k: x for k, x in tensors.items() if "lm_" not in k})
    embedding = mt.load_pretrained(folder).embedding
    assert (embedding.output.data == embedding.table.data).all()
    assert not np.shares_memory(embedding.output.data, embedding.table.data)


def test_marians_stored_sinusoids_are_checked(altered):
    name, waves = "model.encoder.embed_positions.weight", mt.nn.sinusoids(64, 8).astype("f2")
    halves = np.ascontiguousarray(waves[:, [0, 2, 4, 6, 1, 3, 5, 7]])
    mt.load_pretrained(altered("marian", lambda tensors: tensors | {name: halves}))
    with pytest.raises(mt.UserError, match="not Marian's table of sinusoids"):
        mt.load_pretrained(altered("marian", lambda tensors: tensors | {name: waves}))


def test_older_names_and_stored_masks(altered):
    def gpt2(tensors):
        tensors = {name.removeprefix("transformer."): x for name, x in tensors.items()}
        return tensors | {"h.0.attn.bias": np.ones((1, 1, 2, 2), bool)}

    def bert(tensors):
        renamed = {k.replace("Norm.weight", "Norm.gamma"): x for k, x in tensors.items()}
        renamed = {k.replace("Norm.bias", "Norm.beta"): x for k, x in renamed.items()}
        return renamed | {"bert.pooler.dense.bias": np.ones(8, "f4")}

    for kind, change in (("gpt2", gpt2), ("bert", bert)):
        logits = our_logits(mt.load_pretrained(altered(kind, change))).data
        np.testing.assert_allclose(logits, expected(kind)["logits"], atol=1e-4)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_sixteen_bits_in_shards(dtype, altered):
    folder = altered("llama")
    tensors, where = load_file(folder / "model.safetensors"), {}
    for part in range(2):
        shard = {name: tensors[name].astype(dtype) for name in list(tensors)[part::2]}
        save_file(shard, folder / f"part-{part}.safetensors")
        where |= dict.fromkeys(shard, f"part-{part}.safetensors")
    (folder / "model.safetensors").rename(folder / "unused")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    got = mt.load_pretrained(folder).weights()
    for name, want in mt.load_pretrained(STORED / "llama").weights().items():
        assert got[name].dtype == np.float32 and (got[name] == want.astype(dtype)).all()


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("gpt2", "model_type", "mistral"),
        ("gpt2", "model_type", ["gpt2"]),
        ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
        ("gpt2", "activation_function", "mish"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "n_layer", "2"),
        ("gpt2", "transformers_weights", "other.safetensors"),
        ("gpt2", "configuration_files", ["config.4.0.0.json"]),
        ("gpt2", "is_encoder_decoder", True),
        ("llama", "sliding_window", 4),
        ("llama", "layer_types", ["sliding_attention", "full_attention"]),
        ("llama", "per_layer_config", {"0": {"rms_norm_eps": 1}}),
        ("t5", "is_gated_act", True),
        ("gpt2", "quantization_config", {"bits": 4}),
        ("gpt2", "auto_map", {"AutoModel": "mine.Model"}),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2}),
        ("llama", "rope_parameters", {"rope_type": "llama3", "rope_theta": 5}),
        ("bert", "tie_word_embeddings", False),
        ("llama", "attention_bias", True),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "relu"),
        ("vit", "patch_size", 4),
        ("vit", "id2label", {"1": "dog"}),
        ("t5", "feed_forward_proj", "gated-silu"),
        ("t5", "dense_act_fn", "gelu_new"),
        ("marian", "share_encoder_decoder_embeddings", False),
        ("marian", "normalize_before", True),
        ("marian", "decoder_ffn_dim", 20),
        ("marian", "decoder_vocab_size", 20),
    ],
)
def test_a_setting_is_refused_by_name_before_the_weights_are_read(kind, key, value, altered):
    folder = altered(kind, **{key: value})
    (folder / "model.safetensors").unlink()
    with pytest.raises(mt.UserError, match=f"config.json has {key} = "):
        mt.load_pretrained(folder)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda t: t | {"extra.weight": np.ones(1, "f4")}, "hold extra.weight"),
        (lambda t: t | {"lm_head.weight": np.ones((16, 8), "f4")}, "only tied"),
        (lambda t: {k: x for k, x in t.items() if "1.ln_2" not in k}, "lack h.1.ln_2.weight"),
        (lambda t: t | {"transformer.wpe.weight": np.ones((3, 8), "f4")}, r"but it is \(3, 8\)"),
        (lambda t: {k: x.astype("i1") for k, x in t.items()}, "is int8"),
    ],
)
def test_tensors_that_do_not_fit(change, complaint, altered):
    with pytest.raises(mt.UserError, match=complaint):
        mt.load_pretrained(altered("gpt2", change))


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "config.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda p: p.write_bytes(b"{ x")])
def test_a_missing_or_damaged_file_is_named(file, damage, altered):
    folder = altered("gpt2")
    damage(folder / file)
    with pytest.raises(mt.UserError, match=file):
        mt.TextGenerator.load(folder)


def test_the_wrong_command_and_other_refusals(altered, monkeypatch):
    with pytest.raises(mt.UserError, match="holds a translator: use"):
        mt.TextGenerator.load(STORED / "t5")
    with pytest.raises(mt.UserError, match="do_center_crop"):
        mt.ImageClassifier.load(
            altered("vit", file="preprocessor_config.json", do_center_crop=True)
        )
    with pytest.raises(mt.UserError, match="GB of memory is free"):
        mt.load_pretrained(altered("gpt2", n_embd=200_000))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(mt.UserError, match=r"\[pretrained\]"):
        mt.MaskFiller.load(STORED / "bert")


def test_only_what_looks_like_a_name_is_fetched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    assert is_published("google-t5/t5-small")
    assert not any(map(is_published, ["runs/demo", "mine/typo", "demo", "a/b/c", "../b", "~/b"]))


def test_a_tokenizers_with_another_api_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(mt.UserError, match=r"tokenizers 1\.0\.0.*pip install"):
        mt.TextGenerator.load(STORED / "gpt2")
