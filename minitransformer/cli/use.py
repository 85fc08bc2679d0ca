"""The commands that use a trained run: `translate`, `evaluate` and `plot`."""

import codecs
import json as json_module
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from minitransformer.cli.output import FileFlag, answer_lines, check_output
from minitransformer.config import Device, Kernels, Precision
from minitransformer.progress import Progress, is_terminal

__all__ = [
    "Search",
    "as_one_input",
    "attention",
    "curves",
    "evaluate",
    "translate",
]

_Output = Annotated[Path, Parameter(alias="-o")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Search:
    """How to search, and where.

    Parameters
    ----------
    beam
        Hypotheses kept for each sentence; 1 is greedy search, and 1000 the most.
    alpha
        The length penalty's exponent; higher favours longer outputs.
    batch_size
        Sentences searched together.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    threads
        CPU threads; if unset, every usable core, within OMP_NUM_THREADS.
    """

    beam: int = 4
    alpha: float = 0.6
    batch_size: int = 128
    device: Device = "auto"
    kernels: Kernels = "fused"
    threads: int | None = None

    def load(self, kind: Any, run: Path, n_best: int = 1, **more: Any) -> Any:
        from minitransformer.tasks.common.trained import check_search

        check_search(self.beam, self.alpha, n_best, self.batch_size)
        return kind.load(
            run, device=self.device, kernels=self.kernels, threads=self.threads, **more
        )


_USUAL = Search()


def as_one_input(
    trained: Any, chunks: Iterator[list[str]], input: Path | None
) -> Iterator[list[str]]:
    """The same chunks, with `trained` numbering and summing up its warnings across them all."""
    from minitransformer.data.text import MAX_LINE
    from minitransformer.tasks.common.line_warnings import LineWarnings

    typed = str(input or "-") == "-" and is_terminal(sys.stdin)
    trained.line_warnings = warnings = LineWarnings(Progress().say, each_chunk=typed)
    for chunk in chunks:
        warnings.add(
            f"only the first {MAX_LINE:,} characters of a line were read",
            "Break it into several lines.",
            chunk,
            (i for i, line in enumerate(chunk) if len(line) >= MAX_LINE - 1),  # 1 for a BOM
        )
        yield chunk
    warnings.sum_up()


def translate(
    run: Path,
    /,
    *,
    input: Annotated[FileFlag, Parameter(alias="-i")] = None,
    output: Annotated[FileFlag, Parameter(alias="-o")] = None,
    n_best: int | None = None,
    split_sentences: bool = False,
    to: str | None = None,
    encoding: str | None = None,
    precision: Precision = "auto",
    search: Search = _USUAL,
) -> None:
    """Translate a file or standard input: one line out for each line in.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published T5 such as google-t5/t5-small.
    input
        Sentences, one a line; standard input if unset.
    output
        Where to write; standard output if unset.
    n_best
        Write this many lines for each input: its line number, a score and a translation.
    split_sentences
        For paragraphs: translate each sentence of a line alone, and join the results.
    to
        For T5, the language to write: de (the default), fr or ro.
    encoding
        The input's encoding, if not UTF-8 or UTF-16.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    """
    from minitransformer.tasks.translation.translator import Translator

    count, number = 1 if n_best is None else n_best, 0
    how = count, search.beam, search.alpha, search.batch_size
    with answer_lines(run, input, output, encoding) as (chunks, write):
        translator = search.load(Translator, run, count, to=to, precision=precision)
        for chunk in as_one_input(translator, chunks, input):
            lists = translator.n_best(chunk, *how, split_sentences=split_sentences)
            write(
                text if n_best is None else f"{line}\t{score:.4f}\t{text}"
                for line, found in enumerate(lists, number + 1)
                for text, score in found
            )
            number += len(lists)


def evaluate(
    run: Path,
    /,
    *,
    test: Annotated[list[str], Parameter(consume_multiple=True)],
    json: bool = False,
    to: str | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    columns: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    precision: Precision = "auto",
    search: Search = _USUAL,
) -> None:
    """Translate a test set and report BLEU and chrF, with sacrebleu's signatures.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published T5 such as google-t5/t5-small.
    test
        The source file and the reference file, or one file of pairs: a table, .xlsx, TMX or JSON.
    json
        Print one JSON object.
    to
        For T5, the language to write: de (the default), fr or ro.
    tokenize
        sacrebleu's tokeniser; if unset 13a, or zh or char for scripts without spaces.
    lowercase
        Ignore case.
    columns
        Source and reference column, by number or name.
    header
        Whether a table starts with a header; detected if unset.
    delimiter
        What separates a table's columns; detected if unset.
    encoding
        The files' encoding, if not UTF-8 or UTF-16.
    precision
        On a GPU, auto takes 16 bits, unless the run was trained with --precision float32.
    """
    from minitransformer.data.corpus import read_corpus
    from minitransformer.scoring.bleu_chrf import BOM_NOTE
    from minitransformer.tasks.common.line_warnings import LineWarnings
    from minitransformer.tasks.translation.translator import Translator

    corpus = read_corpus(
        test,
        columns=columns,
        header=header,
        encoding=encoding,
        delimiter=delimiter,
        keep_blank=True,
    )
    for note in [*corpus.notes, *(f"Skipped {n:,} ({why})." for why, n in corpus.skipped.items())]:
        Progress().say(note)
    if len(test) == 2 and _starts_with_bom(Path(test[1]).expanduser()):  # the reader drops it
        Progress().say(BOM_NOTE)
    sources, references = ([pair[side] for pair in corpus.pairs] for side in (0, 1))
    translator = search.load(Translator, run, to=to, precision=precision)
    translator.line_warnings = LineWarnings(Progress().say, "line" if len(test) == 2 else "pair")
    how = search.beam, search.alpha, search.batch_size
    scores = translator.evaluate(sources, references, *how, tokenize=tokenize, lowercase=lowercase)
    if json:
        print(json_module.dumps(asdict(scores) | {"beam": search.beam, "alpha": search.alpha}))
    else:
        print(f"BLEU {scores.bleu:.2f}  {scores.bleu_signature}")
        print(f"chrF {scores.chrf:.2f}  {scores.chrf_signature}")
        print(f"{scores.sentences:,} sentences, beam {search.beam}, alpha {search.alpha}")


def _starts_with_bom(path: Path) -> bool:
    from minitransformer.data.containers import open_file, read_chunks

    if not path.is_file():  # a pipe cannot be read again
        return False
    with open_file(path) as file:
        return next(read_chunks(file, str(path)), b"").startswith(codecs.BOM_UTF8)


def attention(
    run: Path,
    sentence: str,
    /,
    *,
    output: _Output,
    kind: Literal["cross", "encoder", "decoder"] = "cross",
    layer: int | None = None,
    to: str | None = None,
) -> None:
    """Translate a sentence and draw where each attention head looked.

    Parameters
    ----------
    run
        A folder made by train or demo, or a published T5 such as google-t5/t5-small.
    sentence
        The sentence to translate.
    output
        The picture to write: .png, .svg or .pdf.
    kind
        The decoder's view of the source, or either stack's view of itself.
    layer
        Draw only this layer, counting from 1.
    to
        For T5, the language to write: de (the default), fr or ro.
    """
    from minitransformer import plots
    from minitransformer.tasks.translation.translator import Translator

    check_output(output, run)
    maps = Translator.load(run, device="cpu", to=to).attention(sentence)
    plots.attention(maps, output, kind, layer)
    Progress().say(f"Wrote {output}")


def curves(run: Path, /, *, output: _Output) -> None:
    """Draw a run's loss, validation score and learning rate.

    Parameters
    ----------
    run
        A folder made by train or demo.
    output
        The picture to write: .png, .svg or .pdf.
    """
    from minitransformer import plots

    check_output(output, run)
    plots.curves(run, output)
    Progress().say(f"Wrote {output}")
