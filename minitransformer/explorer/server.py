"""The server: it gives the page, and the answers to the page's questions, to this machine alone."""

import logging
import socket
import threading
from functools import lru_cache, partial
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from minitransformer.errors import UserError
from minitransformer.explorer.example import Example, check_texts
from minitransformer.explorer.page import as_json, document
from minitransformer.explorer.subjects import Subject
from minitransformer.explorer.views import answer

__all__ = ["application", "listen", "server_for"]

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def listen(port: int | None) -> socket.socket:
    """On any free port, if none is given."""
    if port is not None and not 0 <= port <= 65535:
        raise UserError(f"--port must be from 1 to 65535, not {port}.")
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UserError(f"Cannot serve on port {port}: {reason}. Choose another --port.") from error


def server_for(app: Flask, listening: socket.socket) -> BaseWSGIServer:
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # or it prints each request
    return make_server(
        _LOOPBACK, listening.getsockname()[1], app, threaded=True, fd=listening.fileno()
    )


def application(subject: Subject, sentence: str = "", target: str = "") -> Flask:
    app = Flask(__name__, static_folder=None)
    # Another site can point its own name at 127.0.0.1, but its requests then carry that name.
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=2**14)
    example = lru_cache(maxsize=2)(partial(Example, subject))
    one_at_a_time = threading.Lock()  # some views change the model while they run
    if sentence:
        example(sentence, target)  # a mistake in it belongs on the command line

    @app.before_request
    def refuse_other_sites() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            abort(403, "Only this server's own page may ask it.")

    @app.get("/")
    def page() -> str:
        return document(subject, sentence or subject.suggestion(), target)

    @app.post("/data")
    def data() -> Response:
        asked = request.get_json()
        fields: Any = isinstance(asked, dict) and [*map(asked.get, ("sentence", "target", "view"))]
        if not fields or not all(isinstance(field, str) for field in fields):
            abort(400, "Send a sentence, a target and a view, each as a string.")
        check_texts(*fields[:2])  # at once, even while another view is being computed
        with one_at_a_time:
            return _json(answer(example(*fields[:2]), fields[2]))

    @app.errorhandler(Exception)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return _json({"error": error.description}, error.code or 400)
        if isinstance(error, UserError):
            return _json({"error": str(error)}, 422)
        app.logger.error("A view failed.", exc_info=error)  # most likely in a user's own layer
        return _json({"error": f"{type(error).__name__}: {error} (The terminal has more.)"}, 500)

    @app.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _json(value: Any, status: int = 200) -> Response:
    return Response(as_json(value), status, mimetype="application/json")
