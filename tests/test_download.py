"""The paper's corpora, against a server of our own on the loopback interface."""

import gzip
import hashlib
import io
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import TINY

from gltmn.data import corpus, download
from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config


def numbered(name, lines=30_000):
    return "".join(f"{name}{n} {name}{n}\n" for n in range(lines)).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[: self.server.cut.get(self.path)])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with zipfile.ZipFile(wiki := io.BytesIO(), "w") as archive:
        archive.writestr("wikitext-103-raw/wiki.train.raw", numbered("wiki"))
    server.asked, server.cut = [], {}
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
    monkeypatch.setattr(corpus, "_SAMPLE", 3000)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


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
    Path("data/downloads").mkdir(parents=True)
    for name in ("en.gz", "fr.gz"):
        Path("data/downloads", name).write_bytes(server.files[f"/{name}"])
    assert stream("news").corpus.digest() == expected
