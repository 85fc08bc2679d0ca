"""The demo and the manual's examples, run from a built wheel, outside the checkout."""

import re
import sys

import pytest

from tests.manual import ROOT, blocks

pytestmark = pytest.mark.slow
HOW_TOS = [f"docs/{page.name}" for page in sorted(ROOT.glob("docs/howto-*.md"))]
HOW_TOS.remove(REPORT := "docs/howto-report.md")


def test_the_demo_learns_its_grammar(demo):
    run, printed = demo / "home/runs/demo", (demo / "demo.txt").read_text(encoding="utf-8")
    assert float(printed.split("BLEU ")[1].split()[0]) >= 90 and "synthetic" in printed
    assert (run / "attention.png").read_bytes().startswith(b"\x89PNG")
    train, test = (set((run / f"data/{n}.en").read_bytes().splitlines()) for n in ("train", "test"))
    assert len(test) == 300 and not train & test


def test_the_readmes_commands(after_demo):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    commands = [line for line in lines if re.match(r"(echo .*)?minitransformer ", line)]
    outputs = [after_demo(line) for line in commands if "--dataset" not in line]  # no network
    assert len(outputs) >= 4 and "Der Hund sieht die Katze." in outputs[0]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_python_examples(after_demo, page):
    printed = after_demo([sys.executable, "-c", "\n".join(blocks(page, "python"))])
    assert "gradcheck passed" in printed


@pytest.mark.parametrize("page", HOW_TOS)
def test_a_how_to_runs_from_top_to_bottom(after_demo, page):
    examples = blocks(page, "python")
    (after_demo.home / "page.py").write_text("\n".join([*examples, "print('end')"]), "utf-8")
    assert examples and after_demo([sys.executable, "page.py"]).endswith("end\n")


def test_the_term_project_ends_in_a_table_with_significance(after_demo):
    home = after_demo.home
    (home / "shared.toml").write_text(blocks(REPORT, "toml")[0], "utf-8")
    commands = [line for block in blocks(REPORT, "sh") for line in block.splitlines()]
    printed = "".join(map(after_demo, commands[:-1]))
    assert re.search(r"\| rope.de +\| +\d\d\.\d\d ± [\d.]+ \| [01]\.\d{3} \|", printed)
    assert printed.count("another seed") == 2
    after_demo([sys.executable, "-c", blocks(REPORT, "python")[0]])
    assert "| ensemble of two seeds |" in (home / "report.md").read_text("utf-8")
    pytest.importorskip("ctranslate2")
    after_demo(commands[-1])
    assert (home / "rope-model/model.bin").exists()
