"""A corpus on disk: the spool of its text, and the cache of its ids."""

from collections import Counter

import numpy as np
import pytest

from minitransformer.data import spool
from minitransformer.data.token_cache import TokenCache
from minitransformer.tasks.translation.training import Translation
from tests.corpus import metrics


def test_a_spool_past_its_memory_can_be_read_twice_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 100)
    monkeypatch.setattr(spool, "_BLOCK", 7)
    pairs = [(f"ä{i}\u2028", "語" * (i % 5)) for i in range(2500)]
    spooled = spool.Spool(iter(pairs), tmp_path)
    assert len(spooled) == 2500
    assert list(zip(spooled, spooled, strict=True)) == list(zip(pairs, pairs, strict=True))


@pytest.mark.parametrize("vocab_size", [2**16, 2**16 + 1])
def test_ids_come_back_mapped_and_whole(tmp_path, vocab_size):
    TokenCache(tmp_path, "a", vocab_size).write(
        [([4], [5, 6]), ([vocab_size - 1], [7])], Counter(x=2)
    )
    assert TokenCache(tmp_path, "b", vocab_size).read() is None
    pairs, skipped = TokenCache(tmp_path, "a", vocab_size).read()
    batch = pairs.batch([1, 0])
    assert batch.source.tolist() == [[vocab_size - 1, 3], [4, 3]] and skipped == {"x": 2}
    assert batch.labels.tolist() == [[7, 3, 0], [5, 6, 3]]
    assert isinstance(pairs.ids.base, np.memmap)


@pytest.mark.parametrize("edit", ['"two"', "[" * 100_000], ids=["word", "deep"])
def test_edited_notes_mean_no_cache(tmp_path, edit):
    cache, notes = TokenCache(tmp_path, "a", 10), tmp_path / "tokens.json"
    cache.write([([4], [5])], Counter(x=2))
    notes.write_text(notes.read_text().replace('"x": 2', f'"x": {edit}'))
    assert cache.read() is None


@pytest.mark.parametrize("harm", [None, "tokens.bin", "tokens.json"])
def test_resuming_tokenises_again_only_if_the_cache_is_damaged(train, monkeypatch, harm):
    whole, run = train("whole", schedule="paper"), train(schedule="paper", max_steps=5)
    if harm:
        damaged = bytearray((run / harm).read_bytes())
        damaged[10] ^= 1
        (run / f"{harm}.new").write_bytes(damaged)
        (run / f"{harm}.new").replace(run / harm)
    encode, sizes = Translation.encode, []
    monkeypatch.setattr(
        Translation, "encode", lambda s, p, *a: sizes.append(len(p)) or encode(s, p, *a)
    )
    train(schedule="paper", resume=True)
    assert sizes == ([228, 12] if harm else [12])
    assert metrics(run)[-1]["valid_loss"] == metrics(whole)[-1]["valid_loss"]
