import shutil

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.batching import Pairs
from minitransformer.data.tokenizer import EOS
from minitransformer.decoding import beam, shortlist
from minitransformer.tasks.translation import translator as translating
from tests.corpus import PAIRS

SENTENCES = [source for source, _ in PAIRS[:40]]


@pytest.fixture
def short(monkeypatch):
    """The test corpus has so few words that the usual lists would hold them all."""
    monkeypatch.setattr(shortlist, "_COMMON", 10)
    monkeypatch.setattr(shortlist, "_PARTNERS", 8)


def test_a_list_has_the_common_tokens_the_sources_own_and_their_partners(monkeypatch):
    monkeypatch.setattr(shortlist, "_COMMON", 1)
    monkeypatch.setattr(shortlist, "_PARTNERS", 1)
    first = Pairs([([4, 5], [20, 14, 15]), ([4, 6], [20, 14, 16]), ([5, 6], [20, 15, 16, 20])])
    lists = shortlist.Shortlist([first, Pairs([([7], [17])])], 30).of([[4], [7, 5, 9]])
    assert lists.tolist() == [[EOS, 4, 14, 20, -1, -1, -1], [EOS, 5, 7, 9, 15, 17, 20]]


def test_a_list_of_every_token_gives_the_exact_search(run, monkeypatch):
    monkeypatch.setattr(shortlist, "_COMMON", 10**6)
    exact, listed = (
        [
            found
            for own in mt.Translator.load(run, device="cpu", shortlist=on).n_best(SENTENCES)
            for found in own
        ]
        for on in (False, True)
    )
    assert [found.text for found in listed] == [found.text for found in exact]
    assert [found.score for found in listed] == pytest.approx([f.score for f in exact], abs=1e-4)


def test_a_translation_keeps_to_its_own_list_whatever_its_batch_and_kernels(run, short):
    translator = mt.Translator.load(run, device="cpu", shortlist=True)
    sources = translator.tokenizer.encode(SENTENCES)
    lists, found = translator._shortlist.of(sources), translator.search_ids(sources, 4, 0.6, 4, 128)
    assert lists.shape[1] < len(translator.tokenizer) / 2
    assert all({*h.tokens} <= {*row} for row, own in zip(lists, found, strict=True) for h in own)
    together = translator.translate(SENTENCES)
    assert together[:5] == [translator.translate([sentence])[0] for sentence in SENTENCES[:5]]
    plain = mt.Translator.load(run, device="cpu", shortlist=True, kernels="plain")
    assert plain.translate(SENTENCES[:5]) == together[:5]


def test_a_prefix_far_behind_its_sentences_best_is_dropped():
    def step(prefixes, parents):
        seen.append(prefixes)
        if len(seen) > 1:
            return np.zeros((len(prefixes), 4))
        return np.array([[-np.inf, 1, -1.9, -2.1], [-np.inf, 1, 1, -1.9]])

    seen = []
    mt.beam_search(step, [2, 2], eos=0, beam=3, _margin=3)
    assert seen[1] == [(1,), (2,), (1,), (2,), (3,)]


def test_only_the_search_for_one_translation_has_a_margin(run, monkeypatch):
    translator = mt.Translator.load(run, device="cpu", shortlist=True)
    lists = translator.n_best(SENTENCES)
    monkeypatch.setattr(translating, "MARGIN", 0)
    rows, top_k = [], beam.top_k
    monkeypatch.setattr(beam, "top_k", lambda x, k: rows.append(len(x.logits)) or top_k(x, k))
    assert all(translator.translate(SENTENCES[:5]))
    assert max(rows) == 5  # one for each sentence, of the beam's four
    assert translator.n_best(SENTENCES) == lists


def test_an_eager_model_still_says_something(run, short):
    translator = mt.Translator.load(run, device="cpu", shortlist=True)
    model, blank = translator.model, translator.tokenizer.blank_ids
    model.decoder_norm.gain.data[...], model.decoder_norm.bias.data[...] = 0, 1
    model.embedding.table.data[blank] = 5
    assert all(text.strip() for text in translator.translate(SENTENCES))


def test_without_the_training_ids_the_message_says_how_to_get_them(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "tokens.bin").unlink()
    with pytest.raises(mt.UserError, match=r"--shortlist.*tokens\.bin is missing.*--resume"):
        mt.Translator.load(copy, device="cpu", shortlist=True)
    mt.train(out=copy, resume=True, quiet=True)
    assert mt.Translator.load(copy, device="cpu", shortlist=True).translate(SENTENCES[:1])[0]


def test_a_fine_tuned_run_keeps_the_partners_of_its_parent(run, short, tmp_path):
    (tmp_path / "few.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in PAIRS[:3]), "utf-8")
    data = dict.fromkeys(("train", "valid"), tmp_path / "few.tsv")
    mt.train(out=tmp_path / "tuned", init_from=run, max_steps=1, device="cpu", quiet=True, **data)
    old, new = (
        mt.Translator.load(r, device="cpu", shortlist=True) for r in (run, tmp_path / "tuned")
    )
    sources = old.tokenizer.encode(SENTENCES[-1:])
    assert np.isin(old._shortlist.of(sources), new._shortlist.of(sources)).mean() > 0.8


def test_an_output_layer_of_the_users_is_refused(run):
    class Mine(mt.Transformer):
        def logits(self, states):
            return super().logits(states) + 0

    with pytest.raises(mt.UserError, match="usual output layer"):
        mt.Translator.load(run, device="cpu", model=Mine, shortlist=True)
