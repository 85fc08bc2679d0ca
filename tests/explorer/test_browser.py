"""The page in Chromium, served and as a file. No test may log an error or ask the network."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import minitransformer as mt
from minitransformer.data.labels import piece_label
from tests.corpus import metrics
from tests.explorer import oracle
from tests.explorer.oracle import SENTENCE, TARGET
from tests.explorer.serving import served
from tests.manual import ROOT

pytestmark = pytest.mark.slow
VIEWS = ["attention", "prediction", "beam", "backward", "what_if", "training"]


class Tab:
    def __init__(self, page):
        self.page, self.problems, self.requests = page, [], []
        page.on("console", lambda message: self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("dialog", lambda dialog: self.problems.append(dialog.dismiss() or "a dialog"))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, address):
        self.address = address
        self.page.goto(address)
        self.settle()

    def settle(self, error=""):
        self.page.wait_for_selector('body[aria-busy="false"]')
        assert error in self.text("#error") and bool(error) == bool(self.text("#error"))

    def click(self, *selectors):
        for selector in selectors:
            self.page.click(selector)
            self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def type(self, sentence, target="", error=""):
        self.page.fill("#target", target)
        self.page.fill("#sentence", sentence)
        self.page.press("#sentence", "Enter")
        self.settle(error)

    def text(self, selector):
        return self.page.text_content(selector)

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def numbers(self, selector):
        text = " ".join(self.texts(selector)).replace("−", "-").replace("∞", "inf")
        return [float(x) for x in re.findall(r"-?(?:inf|\d+\.?\d*(?:e[-+]\d+)?)", text)]

    def column(self, table, number):
        return self.numbers(f"#{table} tbody tr > :nth-child({number})")

    def focused(self):
        return self.page.evaluate("document.activeElement.id")


def shows(found, wanted, places=None):
    """To so many decimal places, or else to three significant digits."""
    tolerance = {"atol": 0.6 * 10**-places + 2e-4} if places else {"rtol": 6e-3, "atol": 1e-6}
    assert len(found) == np.size(wanted)
    np.testing.assert_allclose(found, np.ravel(wanted), **tolerance)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def address(deep, browser):
    with served(deep, "--no-browser") as process:
        yield process.address


@pytest.fixture
def blank(browser):
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        tab = Tab(context.new_page())
        yield tab
    assert tab.problems == []
    assert [
        url for url in tab.requests if not url.startswith((tab.address, "data:", "blob:"))
    ] == []


@pytest.fixture(params=["served", "file"])
def show(request, blank, deep, cli, tmp_path):
    def show(sentence=SENTENCE, target=TARGET):
        if request.param == "served":
            blank.open(request.getfixturevalue("address"))
            blank.type(sentence, target)
        else:
            assert (
                cli("explore", deep, sentence, "--target", target, "-o", tmp_path / "a.html")[0]
                == 0
            )
            blank.open((tmp_path / "a.html").as_uri())
        blank.is_served = request.param == "served"
        return blank

    return show


def test_the_map_and_the_tokens(show, translator):
    tab, (seen, _) = show(), oracle.recorded(translator, 0)
    assert tab.text("#output") == translator.translate([SENTENCE])[0]
    shows(tab.numbers("#log-p"), translator.score([SENTENCE], [TARGET]), 2)
    tab.click(
        "#layer-source-1", "#map [role=button]:has-text('Feed-forward') >> nth=0", "#source-2"
    )
    assert tab.text("#block-name") == "encoder.1.feed_forward"
    shows(tab.numbers("#output-length"), np.linalg.norm(seen["encoder.1.feed_forward"].data[0, 2]))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("encoder", "encoder.1.self_attention"),
        ("decoder", "decoder.1.self_attention"),
        ("cross", "decoder.1.cross_attention"),
    ],
)
def test_attention_step_by_step(show, translator, kind, name):
    with mt.nn.record_attention() as weights:
        seen, _ = oracle.recorded(translator, 0)
    q, k, v = (seen[f"{name}.layer.{x}"].data[0, :, 16:] for x in ("query", "key", "value"))
    p = weights[translator.model.named_modules()[f"{name}.layer"]][0, 1]
    tab = show()
    assert len(tab.texts(".heads button")) == 3 * 2 * 2
    tab.click(f"#head-{kind}-1-1", "#source-2", "#target-2")
    assert tab.text("#block-name") == name and tab.page.locator("#lines line").count() >= len(p)
    dots, hidden = k @ q[2], (kind == "decoder") & (np.arange(len(k)) > 2)
    shows(tab.column("steps", 2), dots, 2)
    shows(tab.column("steps", 3), dots / 4, 2)
    shows(tab.column("steps", 4), np.where(hidden, -np.inf, dots / 4), 2)
    shows(tab.column("steps", 5), p[2], 3)
    shows(tab.numbers("#weighted-sum"), (p[2] @ v)[:4])
    tab.click("#style-heat", "#weights [data-row='3'] rect >> nth=0")
    shows([float(tip.rpartition(" ")[2]) for tip in tab.texts("#weights title")], p, 3)
    shows(tab.column("steps", 5), p[3], 3)


def test_the_prediction(show, translator):
    tab, tokens = show(), translator.score_tokens([SENTENCE], [TARGET])[0]
    tab.click("#tab-prediction", "#predicted-3")
    assert tab.texts("#rivals th button") == [piece_label(token) for token, _ in tokens]
    shows(tab.column("rivals", 3), [log_p for _, log_p in tokens], 2)
    lens = np.array([oracle.lens(translator, layer)[3] for layer in (0, 1)])
    shows(tab.numbers("#lens .guess .quiet"), np.sort(lens)[:, :-5:-1], 3)
    best = map(piece_label, translator.tokenizer.pieces(lens.argmax(1).tolist()))
    assert tab.texts("#lens td:nth-child(2) bdi") == [*best]
    shows(tab.column("lens", 6), lens[:, oracle.batch_of(translator).labels[0, 3]])


def test_the_beam(show, translator):
    tab, ((best,),) = show(), translator.n_best([SENTENCE], 1)
    tab.click("#tab-beam", "#node-1-5")
    assert "pruned" in tab.text("#node") and tab.text("#finished bdi") == best.text
    shows(tab.column("finished", 6)[:1], best.score, 3)
    tab.page.fill("#alpha", "0")
    scores = tab.column("finished", 6)
    assert scores == sorted(scores, reverse=True) and set(tab.column("finished", 5)) == {1}
    shows(tab.column("finished", 4), scores, 2)


def test_the_backward_pass(show, translator):
    tab, (seen, loss) = show(), oracle.recorded(translator, 3)
    tab.click("#tab-backward", "#target-3", "#source-1")
    shows(tab.numbers("#loss"), loss)
    words = np.linalg.norm(seen.calls("embedding")[0].grad[0], axis=-1)
    np.testing.assert_allclose(tab.numbers("#shares .quiet"), 100 * words / words.sum(), atol=0.51)
    shows(tab.numbers("#gradients-source [data-row] > text:last-child")[-1:], words[1])
    shows(tab.numbers("#op-size"), np.linalg.norm(seen["decoder.1.cross_attention"].grad))
    tab.click("#first-op")
    assert tab.text("#op-name") == "CrossEntropy" and "dlogits = p - q" in tab.text("#formula")
    assert not tab.texts("#gradients-target title")
    tab.click("#next-block")
    assert (tab.text("#op-name"), tab.text("#block-name")) == ("LayerNorm", "decoder_norm")
    sizes = [float(tip.rpartition(" ")[2]) for tip in tab.texts("#gradients-target title")]
    shows(sizes, np.linalg.norm(seen["decoder_norm"].grad[0], axis=-1))
    tab.click("#next-op", "#next-op", "#previous-op")
    assert (tab.text("#op-name"), tab.text("#op-layer")) == ("Add", "decoder.1.feed_forward")


def test_what_if(show, translator):
    tab, whole = show(), translator.score([SENTENCE], [TARGET])[0]
    tab.click("#tab-what_if")
    layers = [name for name in translator.model.named_modules() if name.endswith("_attention")]
    heads = [oracle.without_head(translator, layer, head) for layer in layers for head in (0, 1)]
    costs = [whole - oracle.outcome(translator, changes)[1] for changes in heads]
    shows(tab.column("ranking", 3), sorted(costs, reverse=True), 3)
    off = {"decoder.0.feed_forward.layer": lambda y: y * 0}
    worst = heads[np.argmax(costs)]
    for selector, changes in (
        ("#ranking button >> nth=0", worst),
        ("[title='Decoder 1: feed-forward']", off | worst if tab.is_served else off),
        ("#all-on", {}),
    ):
        tab.click(selector)
        text, log_p = oracle.outcome(translator, changes)
        assert tab.text("#changed-output") == text
        shows(tab.numbers("#changed-log-p"), log_p, 2)


def test_training(show, deep, translator):
    tab = show()
    tab.click("#tab-training")
    for key in ("loss", "valid_loss", "valid_bleu", "lr"):
        shows(tab.numbers(f"#last-{key}"), metrics(deep)[-1][key])
    assert tab.texts("#checkpoints tbody th") == ["Step 80", "Step 160", "This model"]
    translator.model.load_weights(load_file(deep / "checkpoints/weights-00000080.safetensors"))
    text, log_p = oracle.outcome(translator, {})
    assert tab.text("#checkpoints bdi") == text
    shows(tab.column("checkpoints", 3)[:1], log_p, 2)


@pytest.mark.parametrize(
    "text",
    ["</script><img src=x onerror=alert(1)>", '"It\'s" `a` \\ ${b} &amp; <!--', "狗看见了猫。"],
)
def test_any_text_stays_text_in_every_view(show, text):
    tab = show(text, text)
    assert tab.page.input_value("#sentence") == text and text in tab.text("#result")
    assert "never seen" in tab.text("#result")
    for view in VIEWS:
        tab.click(f"#tab-{view}")
        assert "chapter" in tab.text("#about") and tab.text("#view") and not tab.texts("img")
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_tokens_that_are_html_stay_text(blank, tmp_path):
    words = ["", "?", "<s>", "</s>", "<img/src=x>", "</script>", "猫", "قطة"]

    class Words:
        def __len__(self):
            return len(words)

        def encode(self, texts):
            return [[words.index(w) if w in words[4:] else 1 for w in t.split()] for t in texts]

        def decode(self, ids):
            return " ".join(self.pieces(ids))

        def pieces(self, ids):
            return [words[i] for i in ids]

    config = mt.ModelConfig(vocab_size=8, layers=1, d_model=8, d_ff=8, heads=2, max_length=8)
    translator = mt.Translator(mt.Transformer(config, np.random.default_rng(0)), Words())
    mt.explore(translator, " ".join(words[4:]), "猫 <img/src=x>").save(tmp_path / "a.html")
    blank.open((tmp_path / "a.html").as_uri())
    assert blank.texts("[id^=source-]") == [*words[4:], "</s>"]
    for view in VIEWS[:-1]:
        blank.click(f"#tab-{view}")
        assert blank.text("#view") and not blank.texts("img, s")


def test_the_keyboard_reaches_the_tokens_the_map_and_the_views(show):
    tab = show()
    tab.page.focus("#source-0")
    tab.press("ArrowRight", "Tab", "End")
    assert tab.text("[id^=source-][aria-pressed=true]") == "dog"
    assert tab.focused() == tab.page.get_attribute("#tokens [aria-pressed=true] >> nth=1", "id")
    tab.press("Tab", "Tab", "Tab", "ArrowDown", "Enter")
    assert tab.text("#block-name") == "decoder.1.self_attention"
    tab.press("Tab", "Tab", "ArrowRight")
    assert tab.text("#head-name") == "Decoder 2: self-attention, head 2"
    tab.press("Shift+Tab", *["ArrowRight"] * 4)
    assert tab.focused() == "tab-what_if"
    tab.press("Tab", "Tab", "ArrowRight", "Space")
    assert "Off: Decoder positions" in tab.text("#changed")


def test_it_says_that_it_computes_and_shows_an_error(blank, address):
    blank.open(address)
    assert blank.text("#output")  # it starts with a sentence from the run's data
    held = []
    blank.page.route("**/data", lambda route: held.append(route), times=1)
    blank.page.click("#tab-training")
    blank.page.wait_for_selector("#status:has-text('Computing')")
    blank.click("#tab-beam")
    with blank.page.expect_response("**/data"):
        held[0].continue_()
    blank.page.wait_for_timeout(500)
    assert blank.text("#status") == "" and blank.texts("#tree")  # the late answer is not drawn

    blank.type("a" * 501, error="501 characters")
    blank.type("dog " * 60, error="60 subwords")
    assert not blank.page.is_visible("#main") and "422" in blank.problems.pop()
    blank.type(SENTENCE)
    assert blank.page.is_visible("#tree")


@pytest.mark.parametrize(
    ("name", "text"),
    [("gpt2", "The dog"), ("llama", "The dog"), ("bert", "The [MASK]."), ("t5", "The dog")],
)
def test_other_kinds_of_model_in_a_notebooks_frame(blank, tmp_path, name, text):
    page = mt.explore(ROOT / "tests/pretrained/stored" / name, text)
    (tmp_path / "notebook.html").write_text(page._repr_html_(), "utf-8")
    blank.address = (tmp_path / "notebook.html").as_uri()
    blank.page.goto(blank.address)
    blank.page = blank.page.frames[1]
    blank.settle()
    assert len(blank.texts("#tabs button")) == 4 + (name == "t5")
    for number in range(4 + (name == "t5")):
        blank.click(f"#tabs button >> nth={number}", "#map [role=button] >> nth=2")
        assert blank.text("#view") and "NaN" not in blank.text("main")


def test_the_benchmark(browser, deep):
    command = [sys.executable, "-m", "benchmarks.explore", deep, deep, "--sentences", "1"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "| then what_if |" in printed and " MB" in printed


def test_the_wheel_has_the_page(blank, after_demo, demo):
    assert (demo / "demo.txt").read_text("utf-8").strip().endswith("explore runs/demo")
    after_demo(
        [sys.executable, "-m", "minitransformer", "explore", "runs/demo", SENTENCE, "-o", "a.html"]
    )
    blank.open((after_demo.home / "a.html").as_uri())
    assert blank.text("#output") == "Der Hund sieht die Katze."
