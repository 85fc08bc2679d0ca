"""The command `explore`."""

import threading
import webbrowser
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags, Text
from minitransformer.cli.overwriting import check_output
from minitransformer.errors import UserError
from minitransformer.files import atomic_write
from minitransformer.progress import Progress

__all__ = ["explore"]


def explore(
    run: Path,
    sentence: str | None = None,
    /,
    *,
    target: Text = "",
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    port: int | None = None,
    no_browser: bool = False,
    to: str | None = None,
    chosen: ModelFlags = STOCK_MODEL,
) -> None:
    """Watch a model think, forwards and backwards, on a page in your browser.

    Parameters
    ----------
    run
        A folder made by train, train-lm or demo, or a published model such as google-t5/t5-small.
    sentence
        The sentence to start with. You can type others in the page.
    target
        A translation of your own, to be scored in place of the model's.
    output
        Write one HTML file with every view of the sentence, and serve nothing.
    port
        The port to serve on, at 127.0.0.1; any free one if unset.
    no_browser
        Only print the page's address.
    to
        For a published model that writes several languages, which; T5's default is de.
    """
    from minitransformer.explorer.example import Example, check_texts
    from minitransformer.explorer.opening import open_subject
    from minitransformer.explorer.page import whole_document

    if sentence is None and (output or target):
        raise UserError(f"{'-o' if output else '--target'} needs a sentence, after the run.")
    if sentence is not None:
        check_texts(sentence, target)
    if output:
        if port is not None:
            raise UserError("-o writes a file and serves nothing, so leave --port out.")
        if output.suffix.lower() not in (".html", ".htm"):
            raise UserError(f"-o names an HTML file, such as page.html, not {output}.")
        check_output(output, run, chosen.model)
        with atomic_write(output.expanduser()) as file:  # first, since the work can take minutes
            subject = open_subject(run, chosen.model, chosen.set, to)
            file.write(whole_document(Example(subject, sentence or "", target)).encode())
        Progress().say(f"Wrote {output}")
        return

    from minitransformer.explorer.server import application, listen, server_for

    with listen(port) as listening:  # first, since a model can take a while to load
        app = application(open_subject(run, chosen.model, chosen.set, to), sentence or "", target)
        address = "http://{}:{}/".format(*listening.getsockname())
        print(address, flush=True)
        Progress().say("The page is at that address. Ctrl-C stops it.")
        if not no_browser:  # in a thread, since opening one can last until it is closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server_for(app, listening).serve_forever()
