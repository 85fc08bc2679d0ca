"""Downloading, against a server on this machine that serves made-up files."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from minitransformer.data import datasets
from minitransformer.data.corpus import read_corpus
from minitransformer.data.datasets import DATASETS, fetch
from minitransformer.errors import UserError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.asked.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        body = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:9] if name in self.server.cut else body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files = {name: gzip.compress(f"In {name}\n".encode()) for name in datasets._SHA256}
    server.asked, server.cut, server.folder = [], set(), tmp_path / "multi30k"
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in server.files.items()}
    monkeypatch.setattr(datasets, "_SHA256", sums)
    monkeypatch.setattr(datasets, "_ADDRESS", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_is_downloaded_once(server, name):
    _, source, target = name.split("-")
    said = []
    splits = fetch(name, said.append)
    for split, stem in {"train": "train", "valid": "val", "test": "test_2016_flickr"}.items():
        expected = f"In {stem}.{source}.gz", f"In {stem}.{target}.gz"
        assert read_corpus(splits[split]).pairs == [expected]
    assert "Elliott" in said[0]
    assert fetch(name, pytest.fail) == splits
    assert len(server.asked) == 6


def test_only_a_damaged_copy_is_fetched_again(server):
    path = fetch("multi30k-en-de", print)["valid"][1]
    path.write_bytes(b"half")
    fetch("multi30k-de-en", print)
    assert server.asked[6:] == ["val.de.gz"]
    assert path.read_bytes() == server.files["val.de.gz"]


@pytest.mark.parametrize("fault", ["error page", "not found", "cut short"])
def test_a_bad_download_leaves_nothing_behind(server, fault):
    if fault == "error page":
        server.files["train.de.gz"] = b"<html>Please log in</html>"
    elif fault == "not found":
        del server.files["train.de.gz"]
    else:
        server.cut.add("train.de.gz")
    with pytest.raises(UserError, match=r"Cannot download train\.de\.gz"):
        fetch("multi30k-en-de", print)
    assert [path.name for path in server.folder.iterdir()] == ["train.en.gz"]


def test_offline_the_directions_are_enough(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match="by hand") as refusal:
        fetch("multi30k-en-fr", print)
    assert str(server.folder) in str(refusal.value)
    for address in [word for word in str(refusal.value).split() if word.startswith("http")]:
        name = address.rpartition("/")[2]
        (server.folder / name).write_bytes(server.files[name])
    assert fetch("multi30k-en-fr", pytest.fail)["test"][1].name == "test_2016_flickr.fr.gz"


def test_an_unknown_name_lists_the_known(server):
    with pytest.raises(UserError, match="multi30k-en-de, multi30k-de-en, multi30k-en-fr"):
        fetch("multi30k", print)


def test_an_unwritable_cache_is_passed_over_aloud(server):
    server.folder.write_text("a file is in the way")
    said = []
    assert read_corpus(fetch("multi30k-en-de", said.append)["train"]).pairs
    assert "MINITRANSFORMER_CACHE" in said[0]
