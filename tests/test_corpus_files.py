"""A corpus as people really save it gives the clean corpus's stream."""

import gzip
import os
import subprocess
import unicodedata
from pathlib import Path

import pytest
import torch
from helpers import BIN, TINY, flags, losses, made_up_text

from gltmn.data.stream import Stream, make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, run


def halves(text):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:30]).rstrip("\n"), "".join(lines[30:])


FORMS = {
    "bom": lambda name, text: {f"{name}.txt": text.encode("utf-8-sig")},
    "crlf": lambda name, text: {f"{name}.txt": text.replace("\n", "\r\n").encode()},
    "cr": lambda name, text: {f"{name}.txt": text.replace("\n", "\r").encode()},
    "decomposed": lambda name, text: {f"{name}.txt": unicodedata.normalize("NFD", text).encode()},
    "blank lines": lambda name, text: {f"{name}.txt": ("\n" + text.replace("\n", " \n\n \t\n")).encode()},
    "upper case": lambda name, text: {f"{name}.TXT": text.encode()},
    "gzip": lambda name, text: {f"{name}.txt.gz": gzip.compress(text.encode("utf-8-sig"))},
    "folders": lambda name, text: {f"{name}/{n}.txt": half.encode("utf-8-sig") for n, half in enumerate(halves(text))},
    "strays": lambda name, text: {
        f"{name}.txt": text.encode(),
        f"._{name}.txt": b"\xff",
        ".DS_Store": b"\xff",
        f".ipynb_checkpoints/{name}-checkpoint.txt": b"old",
        "notes.md": b"about",
    },
    "calm": lambda name, text: {f"{name}.txt": text.encode(), f"vocab/{name}.vocab": b"a\n", "cache/x.cache": b"\xff"},
}


def losses_of(corpus, level, out):
    return losses(run(Config(**TINY, corpus=corpus, level=level, models="lstm", out=out), report=False)["lstm"].path)


@pytest.mark.parametrize("level", ["char", "word"])
@pytest.mark.parametrize("form", FORMS)
def test_a_messy_folder_gives_the_stream_of_clean_strings(form, level, texts):
    for name, text in texts.items():
        for file, content in FORMS[form](name, text).items():
            Path("messy", file).parent.mkdir(parents=True, exist_ok=True)
            Path("messy", file).write_bytes(content)
    messy, clean = (make_stream(Config(**TINY, corpus=corpus, level=level)) for corpus in ("messy", texts))
    assert messy.digest() == clean.digest()
    assert all(one.inputs.equal(other.inputs) for one, other in zip(messy, clean, strict=True))


def test_the_locale_makes_no_difference(corpus):
    (corpus / "two.txt").rename(corpus / "čeština.txt")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [BIN / "gltmn", "run", *flags(**TINY, corpus=corpus, models="lstm", out="a")], env=ascii_only, check=True
    )
    subprocess.run([BIN / "gltmn", "score", "a/lstm/losses.jsonl"], env=ascii_only, check=True)
    assert losses("a/lstm") == losses_of(corpus, "char", "b")
    assert "čeština" in Path("a/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("three.txt", "déjà vu".encode("cp1252"), "three.txt is not UTF-8"),
        ("three.txt", "déjà vu".encode("utf-16"), "three.txt is not UTF-8"),
        ("three.txt.gz", gzip.compress(b"text " * 100, mtime=0)[:-9], "three.txt.gz cannot be read"),
        ("one.txt.gz", gzip.compress(b"text", mtime=0), "are both the class 'one'"),
    ],
)
def test_a_bad_file_is_refused_by_name(name, content, message, corpus):
    (corpus / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_stream(Config(**TINY, corpus=corpus))


@pytest.mark.parametrize("line_break", ["\n", " "])
def test_only_the_start_of_a_huge_file_is_read(line_break, corpus):
    with (corpus / "one.txt").open("wb") as file:
        file.write(made_up_text("abc", 0).replace("\n", line_break).encode() * 60 + b"\xff")  # reading this far fails
        file.truncate(2 * 10**9)
    assert len(make_stream(Config(**TINY, corpus=corpus))) == 18


def test_a_chinese_corpus_survives_the_paper_preset():
    texts = {
        name: made_up_text([chr(first + n) for n in range(3000)], 0, lines=80)
        for name, first in (("a", 0x4E00), ("b", 0x6000))
    }
    for level in ("char", "word"):
        stream = make_stream(Config(**TINY, corpus=texts, level=level, preset="paper"))
        assert len(stream) == 18 and len(stream.vocabulary) > 200


def stream_of(corpus, **parameters):
    return make_stream(Config(**TINY | parameters, corpus=corpus))


@pytest.mark.parametrize("handler", ["replace", "ignore", "surrogateescape"])
def test_encoding_errors_reads_past_a_stray_byte_in_a_class(handler, corpus, texts):
    content = b"fine\ncaf\xe9\n" + texts["one"].encode()
    (corpus / "one.txt").write_bytes(content)
    with pytest.raises(InputError, match="one.txt is not UTF-8 text, at line 2"):
        stream_of(corpus)
    expected = stream_of(texts | {"one": content.decode(errors=handler)})
    assert stream_of(corpus, encoding_errors=handler).digest() == expected.digest()


def test_every_skipped_file_is_named_and_none_becomes_a_class(corpus):
    clean = stream_of(corpus).digest()
    strays = ["de.md", "es.csv", "LICENSE.txt", "README.txt", "readme_fr.txt", "images/a.png", "vocab/vocab.txt"]
    for name in strays:
        (corpus / name).parent.mkdir(exist_ok=True)
        (corpus / name).write_text("about the corpus\n" * 20)
    (corpus / "it").symlink_to("unmounted")
    (corpus / "loop").symlink_to(".")
    stream = stream_of(corpus)
    assert stream.digest() == clean and stream.notes[0] == "Classes: one, two."
    named = {name for note in stream.notes[1:] for name in note.partition("): ")[2].removesuffix(".").split(", ")}
    assert named == {*strays[:-1], "vocab", "it", "loop"}


@pytest.mark.parametrize("name", ["{}.log", "{}.MD", "{}/a.log", "{}/deep/a.md"])
def test_logs_and_markdown_are_read_where_there_is_no_txt(name, texts):
    for label, text in (texts | {"README": "about"}).items():
        path = Path("folder", name.format(label) if label in texts else "README.md")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert stream_of("folder").digest() == stream_of(texts).digest()


def test_parts_are_read_in_natural_order(corpus, texts):
    config = Config(**TINY, corpus=corpus)
    (corpus / "one.txt").unlink()
    (corpus / "one").mkdir()
    first, second = halves(texts["one"])
    for name, text in (("part-2.txt", first), ("part-10.txt", second)):
        (corpus / "one" / name).write_text(text, encoding="utf-8")
    assert make_stream(config).digest() == stream_of(texts).digest()


@pytest.mark.parametrize(
    ("lines", "split", "message"),
    [(90, "dev", "has 90 lines.*split=all"), (110, "dev", "in split=dev"), (2, "all", "not a class, leave it out")],
)
def test_a_short_class_is_refused_with_the_cause(lines, split, message, corpus):
    (corpus / "three.txt").write_text("some words\n" * lines)
    with pytest.raises(InputError, match=message):
        stream_of(corpus, split=split)


def test_an_unreadable_folder_is_refused_by_name(corpus, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "iterdir", refuse)  # file modes do not stop root
    with pytest.raises(InputError, match="corpus cannot be read: Permission denied"):
        stream_of(corpus)


def test_a_stream_of_your_own_is_known_by_its_order_and_lengths(texts):
    corpus = stream_of(texts).corpus
    shapes = [([0, 1], [2, 3]), ([1, 0], [2, 3]), ([0, 1], [3, 2])]
    assert len({Stream(corpus, *shape).digest() for shape in shapes} | {corpus.digest()}) == 4
    assert stream_of(texts).digest() == corpus.digest()
    with pytest.raises(InputError, match="Too little text"):
        Stream(corpus, [0, 1], [2, 300])


def test_a_folder_is_read_as_bytes_in_its_encoding(corpus, texts):
    for name, text in texts.items():
        (corpus / f"{name}.txt").write_text(text, encoding="utf-16")
    stream = stream_of(corpus, level="byte", encoding="utf-16")
    assert len(stream.vocabulary) == 256 and texts["one"].encode().startswith(
        bytes(stream.corpus.texts["one"].tolist())
    )


@pytest.mark.parametrize("rows", [1, 10])
@pytest.mark.parametrize("blur", [0, 300])
def test_a_schedule_switches_at_any_token_and_scores_none_twice(rows, blur):
    numbers = {name: " ".join(f"{name}{n}" for n in range(2000)) for name in "abc"}
    parameters = {"level": "word", "schedule": "b:1003,a:497,b:510", "rows": rows, "blur": blur}
    stream = stream_of(numbers, **parameters)
    words = [stream.vocabulary.tokens[n] for n in torch.cat([batch.targets for batch in stream]).flatten().tolist()]
    classes, sharp = "".join(word[0] for word in words), "b" * 1003 + "a" * 497 + "b" * 510
    assert stream.classes == ["a", "b"] and len(set(words)) == stream.tokens == 2010
    assert sorted(classes) == sorted(sharp) and (classes == sharp) == (blur == 0)
    assert all(min(abs(n - 1003), abs(n - 1500)) <= blur / 2 for n in range(2010) if classes[n] != sharp[n])
    again, other = (stream_of(numbers, **parameters, seed=seed).digest() for seed in (0, 1))
    assert again == stream.digest() and (other == again) == (blur == 0)


def test_blur_needs_no_schedule_and_a_bad_schedule_is_refused(texts):
    sharp, blurred = stream_of(texts), stream_of(texts, blur=100)
    assert blurred.digest() != sharp.digest() and list(blurred.labels) == list(sharp.labels)
    for schedule, message in [("one:1k,tow:1k", "Did you mean 'two'"), ("one:1M", "Shorten"), ("one", "like en:20k")]:
        with pytest.raises(InputError, match=message):
            stream_of(texts, schedule=schedule)
