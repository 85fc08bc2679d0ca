"""The search that lives on the card finds what `beam_search` finds on the CPU."""

import gc

import numpy as np
import pytest
from minitransformer_kernels.cuda import graphs
from minitransformer_kernels.cuda.beam import Beams, Rules

import minitransformer as mt
from minitransformer import backend
from minitransformer.backend import to_host
from minitransformer.backend.precision import Plan
from minitransformer.data.tokenizer import Specials
from minitransformer.decoding.beam import length_penalty
from minitransformer.decoding.gpu_search import CardSearch, _best_hypotheses
from minitransformer.decoding.next_token import NextToken, banned_after
from minitransformer.nn.cache import attend_to_slots
from tests.cuda import toys
from tests.cuda.cards import require

IDS, BLANK = Specials(), [4, 6]
SOURCES = [[4, 5, 6, 7], [8, 9, 10], [5, 5], [7], [9], [10], [6]]
GRAPHS = Plan(graphs=True)


def assert_same(found, wanted, rtol=1e-4):
    for got, want in zip(found, wanted, strict=True):
        assert [h.tokens for h in got] == [h.tokens for h in want]
        np.testing.assert_allclose([h[1:] for h in got], [h[1:] for h in want], rtol, 1e-6)


@pytest.mark.parametrize(
    ("beam", "alpha", "n_best", "limits", "ties"),
    [
        (1, 0.6, 1, [1, 5], False),
        (2, 0.0, 1, [5, 4], False),
        (3, 2.0, 2, [5], False),
        (3, 0.6, 3, [3], True),
        pytest.param(35, 0.6, 35, [4], False, marks=pytest.mark.slow),  # over a warp, and over V
    ],
)
def test_the_bookkeeping_on_made_up_logits(xp, beam, alpha, n_best, limits, ties):
    """Each row's prefix is read back through its slots, so those are tested too."""
    room, rows = max(limits), len(limits) * beam

    def logits_after(sentence, prefix):
        logits = np.random.default_rng([sentence, *prefix]).normal(0, 1.5, 8).astype("f4")
        logits[4] += 2 * (not prefix)  # so that hypotheses open with a blank
        return logits * (not ties)

    def step(prefixes, parents):
        owners[:] = [owners[parent] for parent in parents]
        logits = np.array([logits_after(*pair) for pair in zip(owners, prefixes, strict=True)])
        for row, prefix in zip(logits, prefixes, strict=True):
            row[list(banned_after(prefix, IDS, BLANK))] = -np.inf
        taken.append(len(prefixes))
        return logits

    owners, taken = list(range(len(limits))), []
    wanted = mt.beam_search(step, limits, IDS.end, beam, alpha, n_best)

    banned = [list(banned_after(prefix, IDS, BLANK)) for prefix in ((5, 5), (), (4,))]
    penalties = np.array([length_penalty(n, alpha) for n in range(room + 1)])
    rules = Rules(IDS.start, IDS.end, banned, BLANK, penalties, beam, n_best)
    beams, cache = Beams(xp, len(limits), rules), np.zeros(room * rows, int)
    beams.reset(xp.asarray(limits))
    for t, live in enumerate(taken):
        assert np.isfinite(to_host(beams._log_p)).sum() == live  # it prunes just as much
        cache[t * rows : (t + 1) * rows] = to_host(beams.tokens)[:, 0]
        prefixes = cache[to_host(beams.slots)[:, 1 : t + 1]].tolist()
        beams.advance(xp.array([logits_after(i // beam, p) for i, p in enumerate(prefixes)]))
        assert to_host(beams.done).all() == (t + 1 == len(taken))
    history = [to_host(x)[: len(taken)].reshape(len(taken), -1, beam) for x in beams.history]
    assert_same(_best_hypotheses(history, np.array(limits), rules), wanted)
    assert not to_host(beams.stuck).any()


def sharp(model):
    """Random weights of the usual size would say the same at every position."""
    rng = np.random.default_rng(1)
    for p in model.parameters():
        p.data += rng.normal(0, 0.4, p.shape).astype("f4")
    return model


def t5():
    shape = toys.SHAPE | {"vocab_size": 11, "norm_type": "rms", "bias": False}
    return mt.T5(mt.ModelConfig(**shape), np.random.default_rng(0), buckets=8, reach=8)


def both(model, plan, batches, how=(2, 0.6, 2)):
    """What the card finds, what the CPU finds, and what was said."""
    found, wanted, said = [], [], []
    limits = [[len(source) + 3 for source in batch] for batch in batches]
    with mt.no_grad():
        for batch, most in zip(batches, limits, strict=True):
            wanted += mt.beam_search(NextToken(model, batch, BLANK), most, IDS.end, *how)
        search = CardSearch(model.to("cuda"), plan, IDS, BLANK, how, said.append)
        for batch, most in zip(batches, limits, strict=True):
            found += search(batch, most)
    return found, wanted, said


@pytest.mark.gpu
@pytest.mark.parametrize(
    "make",
    [
        lambda: toys.transformer(layers=2),
        lambda: toys.transformer(norm="post", positions="learned", heads=1, d_k=3, d_v=5),
        lambda: toys.transformer(positions="rope", kv_heads=1),
        lambda: toys.transformer(positions="alibi"),
        t5,
    ],
    ids=["sinusoidal", "learned", "rope", "alibi", "t5"],
)
def test_replays_find_what_the_cpu_finds(card, launched, make):
    batches = [SOURCES[i : i + 2] for i in range(0, 7, 2)]
    found, wanted, said = both(sharp(make()), GRAPHS, batches)
    assert said == []
    assert_same(found, wanted)
    # The first step, and a capture of it and of the next. T5 starts each batch uncaptured.
    assert launched.count("extend") == (5 if make is t5 else 3)


@pytest.mark.gpu
@pytest.mark.parametrize("plan", [Plan(), GRAPHS], ids=str)
def test_a_batch_that_does_not_fit_gets_new_arrays(card, plan):
    batches = [SOURCES[3:4], SOURCES[4:7], SOURCES[:2]]
    found, wanted, said = both(sharp(toys.transformer()), plan, batches, (1, 0.6, 1))
    assert said == []
    assert_same(found, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("make", [lambda: toys.transformer(d_model=32, heads=1), t5])
def test_in_16_bits(card, launched, precision, make):
    require(card, precision)
    plan = Plan(precision, (32,), graphs=True)
    found, wanted, said = both(make(), plan, [SOURCES[:2], SOURCES[2:4], SOURCES[4:6]], (2, 0.6, 1))
    assert said == [] and f"attend_to_slots_{precision}" in launched
    np.testing.assert_allclose(*([h.score for (h,) in side] for side in (found, wanted)), rtol=0.03)


@pytest.mark.gpu
def test_a_model_that_overflows_fp16_is_searched_in_float32(card):
    model = sharp(toys.transformer())
    model.decoder[0].feed_forward.layer.narrow.weight.data *= 1e5
    found, wanted, said = both(model, Plan("fp16", graphs=True), [SOURCES[:2], SOURCES[2:4]])
    assert said == ["Translating in float32, because the model overflows fp16."]
    assert_same(found, wanted)


class OwnPositions(mt.nn.Module):
    def __init__(self, use):
        self.use = use

    def forward(self, x, offset=0):
        return self.use(x, offset)


class OwnLogits(mt.Transformer):
    def logits(self, states):
        return -super().logits(states)


@pytest.fixture
def translators(card):
    """`translate` on both devices with the same model, checked to agree."""
    tokenizer = mt.Tokenizer.train(toys.ENGLISH + toys.GERMAN, 40)

    def translators(change=lambda model: None, kind=mt.Transformer):
        config = toys.transformer(vocab_size=len(tokenizer), max_length=6).config
        pair = [sharp(kind(config, np.random.default_rng(0))) for _ in range(2)]
        for model in pair:
            change(model)
        return [mt.Translator(pair[0].to("cuda"), tokenizer), mt.Translator(pair[1], tokenizer)]

    return translators


def assert_agree(pair):
    got, want = (translator.n_best(["a", "", "a a"], 2, 2) for translator in pair)
    for ours, theirs in zip(got, want, strict=True):
        assert [text for text, _ in ours] == [text for text, _ in theirs]
        assert [score for _, score in ours] == pytest.approx([s for _, s in theirs], rel=1e-4)
    return got


@pytest.mark.gpu
@pytest.mark.parametrize(
    "use",
    [
        lambda x, offset: x + np.sin(np.arange(offset, offset + x.shape[1]))[:, None] * x,
        lambda x, offset: x * np.array([[1 + (offset + t == 0)] for t in range(x.shape[1])]),
        lambda x, offset: x * np.arange(1, 9)[[offset + t for t in range(x.shape[1])], None],
    ],
)
def test_a_layer_that_needs_the_position_as_a_number_gets_it(translators, capsys, use):
    pair = translators(lambda model: setattr(model, "target_positions", OwnPositions(use)))
    assert_agree(pair)
    assert_agree(pair)
    assert capsys.readouterr().err.count("the CPU steers this search") == 1


@pytest.mark.gpu
def test_a_users_logits_take_effect(translators, capsys):
    assert assert_agree(translators(kind=OwnLogits)) != assert_agree(translators())
    assert "steers" not in capsys.readouterr().err


@pytest.mark.gpu
def test_a_model_that_is_changed_between_calls_is_not_replayed_as_it_was(translators, monkeypatch):
    captures, capture = [], graphs.Graphs._capture
    monkeypatch.setattr(graphs.Graphs, "_capture", lambda *a: captures.append(0) or capture(*a))
    pair = translators()
    before = assert_agree(pair)
    for translator in pair:
        translator.model.embedding.scale = 0.1
        translator.model.decoder_norm.gain.data = -translator.model.decoder_norm.gain.data
    assert assert_agree(pair) != before and len(captures) == 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("trained_in", "asked", "half"),
    [("auto", "auto", True), ("float32", "auto", False), ("auto", "float32", False)],
)
def test_which_precision_a_run_translates_in(card, train, launched, trained_in, asked, half):
    run = train(precision=trained_in, max_steps=1, max_length=40, quiet=True)
    translator = mt.Translator.load(run, device="cuda", precision=asked)
    assert translator._use_cache  # which is tried in float32
    launched.clear()
    translator.translate(["A dog."], beam=1)
    assert ("attend_to_slots_f32" not in launched) == half and "settle" in launched


@pytest.mark.parametrize(("precision", "complaint"), [("fp16", "needs a GPU"), ("half", "must be")])
def test_the_cpu_refuses_another_precision(run, precision, complaint):
    with pytest.raises(mt.UserError, match=complaint):
        mt.Translator.load(run, device="cpu", precision=precision)


@pytest.mark.gpu
def test_the_kernel_declines_what_it_would_read_out_of_bounds(card):
    q, keys = card.zeros((2, 1, 2, 8), "f4"), card.zeros((6, 2, 8), "f4")
    usual = {"slots": card.zeros((2, 3), "i4"), "mask": mt.ops.Mask(k_lengths=card.ones(2, "i4"))}
    assert backend.choose(attend_to_slots, q, keys, keys, **usual) is not attend_to_slots
    for arrays, change in [
        ((q, keys, keys), {"mask": mt.ops.Mask(k_lengths=card.ones(1, "i4"))}),
        ((q, keys, keys), {"slopes": card.ones(1, "f4")}),
        ((q, keys, keys), {"bias": card.ones((2, 1, 2), "f4")}),
        ((q, keys, keys[:5]), {}),
        ((q[:1], keys, keys), {}),
        ((q, keys, card.zeros((6, 2, 129), "f4")), {}),
    ]:
        assert backend.choose(attend_to_slots, *arrays, **usual | change) is attend_to_slots


class Remembering(mt.Transformer):
    def decode(self, target, memory, source_lengths, cache=None):
        y = super().decode(target, memory, source_lengths, cache)
        if cache is None:
            return y + mt.concatenate([y[:, :1] * 0, y[:, :-1]], 1)
        before, cache.before = getattr(cache, "before", 0), y
        return y + before


class Pooling(mt.Transformer):
    def encode(self, source, lengths):
        memory = super().encode(source, lengths)
        return memory + 3 * memory.mean(1, keepdims=True)  # padding would change this


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [Remembering, Pooling])
def test_a_users_code_runs_for_every_token_and_sees_no_extra_padding(card, kind):
    model = sharp(kind(toys.transformer().config, np.random.default_rng(0)))
    found, wanted, said = both(model, GRAPHS, [SOURCES[:1], SOURCES[2:3]], (1, 0.6, 1))
    assert said == []
    assert_same(found, wanted)


@pytest.mark.parametrize("where", ["nowhere", "instance", "class", "list"])
def test_only_a_model_of_stock_code_is_replayed(where, monkeypatch):
    model = t5()
    if where == "list":
        model.decoder.append(lambda x, *rest: x)
    elif where != "nowhere":
        norm = model.decoder[0].feed_forward.norm
        monkeypatch.setattr(norm if where == "instance" else type(norm), "forward", lambda *_: 0)
    search = CardSearch(model, GRAPHS, IDS, BLANK, (1, 0.6, 1), print)
    assert search.plan.graphs == (where == "nowhere")


@pytest.mark.gpu
@pytest.mark.parametrize("make", [toys.transformer, t5])  # T5 gives up a capture
def test_searches_give_their_memory_back(card, make, monkeypatch):
    held = []

    class Memory(card.cuda.Memory):
        def __init__(self, size):
            super().__init__(size)
            held.append(size)

        def __del__(self):
            held.remove(self.size)

    monkeypatch.setattr(card.cuda, "Memory", Memory)  # which only the graphs' pools call by name
    with mt.no_grad():
        search = CardSearch(make().to("cuda"), GRAPHS, IDS, BLANK, (2, 0.6, 1), pytest.fail)
        for _ in range(2):
            search(SOURCES[:2], [3, 3])
    assert held
    del search
    gc.collect()
    assert not held


def test_a_subclass_with_its_own_constructor_loads(run):
    class Mine(mt.Translator):
        def __init__(self, model, tokenizer, *, kernels="fused", threads=None):
            super().__init__(model, tokenizer, kernels=kernels, threads=threads)

    assert type(Mine.load(run, device="cpu")) is Mine
