"""Fetching by name, with the real client and a hub of our own on this machine."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import minitransformer as mt
from tests.pretrained.tiny import STORED

client = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")
downloads = pytest.importorskip("huggingface_hub.file_download")
NAME, OLD, NEW = "someone/tiny", "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, (*_, revision, file) = self.server, self.path.split("/")
        hub.asked.append(file)
        commit = hub.main if revision == "main" else revision
        path = hub.folder / commit / file
        data = path.read_bytes() if path.exists() else b""
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        if not self.path.startswith(f"/{NAME}/"):
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif not path.parent.exists():
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif not path.exists():  # a mirror does not say why
            status, headers = 404, {} if hub.mirror else headers | {"X-Error-Code": "EntryNotFound"}
        else:
            status = 200
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch, set_hub_offline):
    """Its OLD commit is a GPT-2 that ends at token 5, and its NEW one a LLaMA."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.main, server.mirror, server.asked = tmp_path, OLD, False, []
    shutil.copytree(STORED / "gpt2", tmp_path / OLD)
    shutil.copytree(STORED / "llama", tmp_path / NEW)
    (tmp_path / OLD / "generation_config.json").write_text(json.dumps({"eos_token_id": 5}))
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(downloads, name, value, raising=False)  # older versions keep copies
    set_hub_offline(False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_every_file_is_of_the_commit_that_was_first_seen(hub):
    client.hf_hub_download(NAME, "config.json")  # as an interrupted first use leaves it
    hub.main = NEW
    generator = mt.TextGenerator.load(NAME)
    assert generator.model.config.positions == "learned" and generator.tokenizer.stops == [5]


@pytest.mark.parametrize("mirror", [False, True])
def test_a_second_use_asks_for_nothing(mirror, hub, capsys):
    hub.mirror = mirror
    mt.TextGenerator.load(NAME)
    assert "tokenizer_config.json" in hub.asked
    hub.asked.clear()
    assert mt.TextGenerator.load(NAME).tokenizer.stops == [5]
    assert hub.asked == [] and "Warning" not in capsys.readouterr().err


def test_weights_that_a_mirror_gets_later_are_found(hub):
    hub.mirror, weights = True, hub.folder / OLD / "model.safetensors"
    shard = weights.rename(weights.with_name("one.safetensors"))
    with pytest.raises(mt.UserError, match=r"has no model\.safetensors"):
        mt.load_pretrained(NAME)
    index = {"weight_map": {"all": shard.name}}
    weights.with_name("model.safetensors.index.json").write_text(json.dumps(index))
    mt.load_pretrained(NAME)
    hub.asked.clear()
    assert isinstance(mt.load_pretrained(NAME), mt.GPT) and hub.asked == []


def test_a_cache_that_cannot_be_made(hub, monkeypatch, capsys):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.folder / OLD / "config.json/hub"))
    assert mt.TextGenerator.load(NAME).tokenizer.stops == [5]
    assert capsys.readouterr().err.count("HF_HOME moves it") == 1


def test_offline_the_files_that_were_never_fetched_are_named(hub, set_hub_offline, capsys):
    for file in ("config.json", "tokenizer.json", "model.safetensors"):
        client.hf_hub_download(NAME, file)
    set_hub_offline(True)
    assert mt.TextGenerator.load(NAME).tokenizer.stops == [1]
    set_hub_offline(False)
    assert "generation_config.json of someone/tiny" in capsys.readouterr().err
    assert mt.TextGenerator.load(NAME).tokenizer.stops == [5]


def test_a_wrong_name_and_a_commit_that_is_gone(hub):
    with pytest.raises(mt.UserError, match=r"no folder someone/else.*Check the name"):
        mt.load_pretrained("someone/else")
    client.hf_hub_download(NAME, "config.json")
    shutil.rmtree(hub.folder / OLD)
    with pytest.raises(mt.UserError, match=r"Delete .*models--someone--tiny"):
        mt.load_pretrained(NAME)
