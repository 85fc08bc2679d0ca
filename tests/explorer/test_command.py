"""The command, its file and its server."""

import os
import socket
import time
import urllib.request

import lxml.html
import psutil
import pytest

import minitransformer as mt
from minitransformer.explorer.example import Example
from minitransformer.explorer.opening import open_subject
from minitransformer.explorer.server import application
from tests.corpus import contents
from tests.explorer.oracle import SENTENCE
from tests.explorer.serving import served

QUESTION = {"sentence": SENTENCE, "target": "", "view": "overview"}


@pytest.fixture
def client(run):
    return application(open_subject(run)).test_client()


def test_the_file_stands_alone_and_names_no_folder(cli, run, tmp_path):
    before = contents(run)
    status, out, err = cli("explore", run, "</script><!-- $data", "-o", tmp_path / "a.html")
    assert (status, out) == (0, "") and "Wrote" in err and contents(run) == before
    text = (tmp_path / "a.html").read_text("utf-8")
    assert text.count("</script>") == 3 and "<!--" not in text and str(run.parent) not in text
    assert lxml.html.fromstring(text).xpath("//@src | //@href") == ["data:,"]


def test_a_notebook_gets_the_same_page_in_a_frame(run, tmp_path):
    page = mt.explore(run, '"><b>dog')
    page.save(tmp_path / "a.html")
    (frame,) = lxml.html.fromstring(page._repr_html_())
    assert frame.get("srcdoc") == (tmp_path / "a.html").read_text("utf-8")
    assert frame.get("sandbox") == "allow-scripts"


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["-o", "a.html"], "-o needs a sentence"),
        (["--target", "Hund"], "--target needs a sentence"),
        ([" ", "-o", "a.html"], "blank"),
        (["a" * 501], "501 characters, but explore takes 500"),
        (["dog", "--target", "a" * 501], "target has 501 characters"),
        (["dog " * 48], "48 subwords, but explore takes 47"),
        (["dog", "--target", "Hund " * 48], "target has 48 subwords"),
        (["dog\udcff"], "not valid UTF-8"),
        (["dog", "-o", "a.png"], "HTML file"),
        (["dog", "-o", "nowhere/a.html"], "Cannot write"),
        (["dog", "-o", "a.html", "--port", "8000"], "leave --port out"),
        (["--port", "70000"], "--port must be"),
        (["--to", "fr"], "--to is for"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, run, tmp_path, monkeypatch, words, why):
    monkeypatch.chdir(tmp_path)
    status, _, err = cli("explore", run, *words, "--no-browser")
    assert status == 1 and why in err and not list(tmp_path.iterdir())


def test_the_longest_sentence_and_target_fit(run):
    example = Example(open_subject(run), "dog " * 47, "Hund " * 47)
    assert example.attention_sides[-1] == ("target", "source")


def test_a_sentence_without_quotes_is_told_so(cli, run):
    assert "put quotes around it" in cli("explore", run, "The", "dog")[2]


def test_a_port_in_use_is_named(cli, run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = cli("explore", run, "--port", taken.getsockname()[1])
    assert status == 1 and "Choose another --port" in err


def test_it_listens_on_loopback_opens_the_browser_and_stops_quietly(run, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.new && mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    with served(run, env=os.environ | {"BROWSER": str(browser)}) as process:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"<title>" in direct.open(process.address).read()
        sockets = psutil.Process(process.pid).net_connections()
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        deadline = time.monotonic() + 30
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert opened.read_text().strip() == process.address
        process.terminate()
        assert process.communicate(timeout=30)[1].count("\n") == 1 and process.returncode == 143


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:80"}, 200),
        ({"Host": "localhost:8123", "Origin": "http://localhost:8123"}, 200),
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
        ({"Host": "other.example", "Origin": "http://other.example"}, 400),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8123", "Origin": "http://localhost:8124"}, 403),
    ],
)
def test_other_names_and_origins_are_refused(client, headers, status):
    assert client.get("/", headers=headers).status_code == status
    assert client.post("/data", json=QUESTION, headers=headers).status_code == status


def test_it_serves_nothing_else(client):
    assert {rule.rule for rule in client.application.url_map.iter_rules()} == {"/", "/data"}
    assert client.get("/config.json").status_code == 404
    assert client.get("/data").status_code == 405
    assert client.post("/data", data="sentence=dog").status_code == 415  # as a form would send it


@pytest.mark.parametrize(
    ("question", "status", "why"),
    [
        (QUESTION | {"sentence": "a" * 501}, 422, "501 characters"),
        (QUESTION | {"sentence": "a" * 10**6}, 413, "exceeds"),
        (QUESTION | {"sentence": "\ud800"}, 422, "UTF-8"),
        (QUESTION | {"sentence": 7}, 400, "as a string"),
        ([], 400, "as a string"),
    ],
)
def test_a_bad_question_gets_its_reason(client, question, status, why):
    response = client.post("/data", json=question)
    assert response.status_code == status and why in response.json["error"]


def test_an_error_in_a_layer_reaches_the_page(run):
    subject = open_subject(run)
    subject.model.encoder[0].forward = lambda *_: 1 / 0
    response = application(subject).test_client().post("/data", json=QUESTION)
    assert response.status_code == 500 and "ZeroDivisionError" in response.json["error"]
