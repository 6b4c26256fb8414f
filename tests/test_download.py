"""The paper's corpora, against a server of our own on the loopback interface."""

import gzip
import hashlib
import io
import os
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from helpers import TINY, serving

from gltmn.data import corpus, download
from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, run


def numbered(name, lines=30_000):
    return "".join(f"{name}{n} {name}{n}\n" for n in range(lines)).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        if self.server.asked.count(self.path) <= self.server.busy:
            return self.send_error(503)
        content, compress = self.server.files[self.path], "gzip" in self.headers["Accept-Encoding"]
        content = gzip.compress(content, 1) if compress else content
        self.send_response(200)
        if compress or (self.server.labels_gzip and self.path.endswith(".gz")):
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[: self.server.cut.get(self.path)])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with serving(Handler) as server:
        yield server


@pytest.fixture(autouse=True)
def _serve_the_corpora(server, monkeypatch):
    with zipfile.ZipFile(wiki := io.BytesIO(), "w") as archive:
        archive.writestr("wikitext-103-raw/wiki.train.raw", numbered("wiki"))
    server.asked, server.cut, server.busy, server.labels_gzip = [], {}, 0, False
    server.files = {f"/{name}.gz": gzip.compress(numbered(name), 1) for name in ("en", "fr", "europarl")}
    server.files |= {
        "/wiki.zip": wiki.getvalue(),
        "/list.txt": b"validation/1.txt\nvalidation/2.txt\nvalidation/3.txt\n",
    }
    server.files |= {f"/{n}.txt": numbered(f"book{n}x", 1200) for n in (1, 2, 3)}
    paths = {
        "NEWS": "{language}.gz",
        "EUROPARL": "europarl.gz",
        "WIKI": "wiki.zip",
        "BOOK_LIST": "list.txt",
        "BOOK": "{name}",
    }
    assert set(paths) == {name for name, value in vars(download).items() if str(value).startswith("https://")}
    for name, path in paths.items():
        monkeypatch.setattr(download, name, f"http://127.0.0.1:{server.server_port}/{path}")
    monkeypatch.setattr(download, "WIKI_SHA256", hashlib.sha256(wiki.getvalue()).hexdigest())
    monkeypatch.setattr(download, "_RETRY", download._RETRY.new(backoff_factor=0))
    monkeypatch.setattr(corpus, "_SAMPLE", 3000)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def stream(name, **changes):
    return make_stream(Config(**TINY | {"corpus": name, "languages": "en,fr", "fragments": 4} | changes))


def downloaded():
    return sorted(path.name for path in Path("data/downloads").glob("*"))


def test_the_default_corpus_downloads_nothing(server):
    make_stream(Config(**TINY, languages="en,fr"))
    assert not server.asked and not Path("data").exists()


def test_only_the_start_of_a_gzip_is_fetched_and_it_is_kept(server):
    server.cut = {"/en.gz": 60_000, "/fr.gz": 60_000}  # reading on would fail
    assert len(server.files["/en.gz"]) > 100_000
    first = stream("news")
    assert first.vocabulary.decode(first.corpus.texts["fr"][:7]) == "fr0 fr0"
    assert stream("news").corpus.digest() == first.corpus.digest() and server.asked == ["/en.gz", "/fr.gz"]

    assert len(stream("news", lam=3000)) == 60 and len(server.asked) == 4


def test_domains_has_disjoint_parts_and_fetches_only_the_books_it_reads(server):
    dev, test = (stream("domains", split=split) for split in ("dev", "auto"))
    assert test.classes == ["books", "europarl", "news", "wiki"] and test.vocabulary.level == "word"
    assert set(dev.vocabulary.tokens) & set(test.vocabulary.tokens) == {"<unk>", "\n"}
    assert "/3.txt" not in server.asked and len(server.asked) == len(set(server.asked))


@pytest.mark.parametrize("path", ["/europarl.gz", "/wiki.zip", "/1.txt"])
def test_an_interrupted_download_is_never_taken_for_a_whole_one(path, server):
    server.cut = {path: 500}
    with pytest.raises(InputError, match=f"Could not download .*{path}"):
        stream("domains")
    assert not [name for name in downloaded() if name.startswith((path[1:].partition(".")[0], ".", "tmp"))]
    server.cut = {}
    assert stream("domains").corpus.digest() == stream("domains", data_dir="fresh").corpus.digest()


def test_a_wrong_checksum_is_refused(server):
    server.files["/wiki.zip"] += b"!"
    with pytest.raises(InputError, match="SHA256"):
        stream("domains")
    assert "wiki.zip" not in downloaded()
    Path("data/downloads/wiki.zip").write_bytes(b"placed by hand")
    with pytest.raises(InputError, match="does not match its published checksum"):
        stream("domains")


def test_offline_the_message_says_what_to_fetch_and_that_works(server):
    expected = stream("news", data_dir="online").corpus.digest()
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"http://127.0.0.1:\d+/en.gz .* save it as data/downloads/en.gz"):
        stream("news")
    for name in ("en.gz", "fr.gz"):
        Path("data/downloads", name).write_bytes(server.files[f"/{name}"])
    assert stream("news").corpus.digest() == expected


LOGIN = b"\xef\xbb\xbf\n<!DOCTYPE html><html><body>Please log in.</body></html>"


@pytest.mark.parametrize("path", ["/europarl.gz", "/list.txt", "/1.txt"])
@pytest.mark.parametrize(("reply", "cause"), [(b"", "is empty"), (LOGIN, "is a web page")])
def test_a_reply_that_is_not_the_file_is_not_kept(path, reply, cause, server):
    real, server.files[path] = server.files[path], reply
    with pytest.raises(InputError, match=f"{path} .the reply {cause}"):
        stream("domains")
    server.files[path] = real
    assert stream("domains").corpus.digest() == stream("domains", data_dir="fresh").corpus.digest()


@pytest.mark.parametrize(("name", "content"), [("1.txt", LOGIN), ("en.first-999999999.txt", b"")])
def test_such_a_reply_that_was_kept_earlier_is_named(name, content):
    Path("data/downloads").mkdir(parents=True)
    Path("data/downloads", name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is .* Delete it"):
        stream("domains")


def test_a_busy_server_is_tried_again_but_not_for_ever(server):
    server.busy = 4
    with pytest.raises(InputError, match="Could not download"):
        stream("news")
    assert server.asked == ["/en.gz"] * 4
    server.busy = 2
    assert stream("news").classes == ["en", "fr"]


def test_a_gzip_file_that_the_server_calls_an_encoding_is_the_same_file(server):
    expected, server.labels_gzip = stream("news", data_dir="plain").corpus.digest(), True
    assert stream("news").corpus.digest() == expected


def test_downloads_and_runs_can_be_shared_with_a_group():
    before = os.umask(0o002)
    try:
        run(Config(**TINY | {"corpus": "domains", "fragments": 4, "models": "lstm", "out": "run"}), report=False)
    finally:
        os.umask(before)
    files = [*Path("data/downloads").iterdir(), *Path("run/lstm").iterdir()]
    assert {"1.txt", "checkpoint.safetensors"} < {path.name for path in files}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o664}
