"""The bytes that a backbone's run counts are the bytes that its scored tokens stand for."""

import math
import pickle
from pathlib import Path

import pytest
from backbones import TEXTS, save_backbone, sentencepiece, tokenizer

from gltmn.data.stream import make_stream
from gltmn.data.vocabulary import Subwords
from gltmn.experiment import Config, run
from gltmn.trained import TrainedModel

LINES = ["abc déa", " cab  <s> é", "a\x04b ☃ 😀 c", "ba"]
WHOLE = "".join(line + "\n" for line in LINES)
# How each tokenizer is made, and what it can spell of the lines.
TOKENIZERS = {
    "bytes": (tokenizer, WHOLE),
    "bytes with a space": (lambda: tokenizer(add_prefix_space=True), WHOLE),
    "a missing byte": (lambda: tokenizer(missing="Ą"), WHOLE.replace("\x04", "")),
    "llama": (sentencepiece, WHOLE),
    "older": (lambda: sentencepiece("older"), WHOLE),
    "unknown": (lambda: sentencepiece("unknown"), "abc déa\n cab   é\nab   c\nba\n"),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def backbone(request, tmp_path_factory):
    make, spelt = TOKENIZERS[request.param]
    return str(save_backbone(tmp_path_factory.mktemp("backbone"), words=make())), spelt


def targets(stream):
    return [token for batch in stream for token in batch.targets[:, 0].tolist()]


def test_the_scored_tokens_decode_to_exactly_the_bytes_counted(backbone):
    folder, spelt = backbone
    stream = make_stream(Config(corpus=LINES, backbone=folder))
    assert stream.vocabulary.decode(targets(stream)) == spelt
    assert stream.text(0, 1000) == spelt.encode() and stream.count_bytes() == len(spelt.encode())
    assert [one.size for one in stream.documents()] == [len(line) for line in spelt.encode().splitlines(True)]
    assert ("cannot spell" in " ".join(stream.notes)) == (spelt != WHOLE)

    for tokens in range(1, stream.tokens):  # some of these end inside a character
        cut = make_stream(Config(corpus=LINES, backbone=folder, max_tokens=tokens))
        assert cut.vocabulary.spell(targets(cut)) == spelt.encode()[: cut.count_bytes()]


def test_classes_are_counted_in_the_same_way(backbone):
    folder, spelt = backbone
    tokens = sum(len(Subwords.of(folder).encode(line + "\n")) for line in LINES)
    corpus = dict.fromkeys("ab", "".join(line + "\n" for line in LINES * 9))
    stream = make_stream(Config(corpus=corpus, backbone=folder, schedule=f"a:{tokens},b:{tokens}", steps=1))
    assert stream.vocabulary.decode(targets(stream)) == 2 * spelt and stream.count_bytes() == 2 * len(spelt.encode())


def test_spellings_keep_their_spaces_and_a_special_token_is_text(backbone):
    vocabulary, line = pickle.loads(pickle.dumps(Subwords.of(backbone[0]))), "abc  dab cd a\n"
    assert "".join(vocabulary.spellings[token] for token in vocabulary.encode(line)) == line
    assert vocabulary.start not in vocabulary.encode("a<s>")


def test_a_line_gets_the_tokens_that_it_has_in_running_text():
    lines, llama = TEXTS["one"].splitlines(True)[:5], sentencepiece()
    vocabulary = Subwords.of(str(save_backbone(Path("llama"), words=llama)))
    running = llama.encode("\n" + "".join(lines), add_special_tokens=False)
    assert [token for line in lines for token in vocabulary.encode(line)] == running[2:]  # after "▁" and "\n"


def test_a_run_and_its_trained_model_count_what_is_spelt(capsys):
    folder, spelt = save_backbone(Path("tiny"), words=sentencepiece("unknown")), TOKENIZERS["unknown"][1]
    frozen = run(Config(corpus=LINES, backbone=folder, models="frozen", steps=2, lookback=9), report=False).first
    assert frozen.documents["bytes"].sum() == len(spelt.encode())
    assert frozen.metrics["bits_per_byte"] == pytest.approx(frozen.documents["bits"].sum() / len(spelt.encode()), 1e-4)

    table = TrainedModel(frozen.path).token_losses("ab ☃")
    assert list(table["token"][table["unknown"]]) == ["<unk>"] and table["loss"][table["unknown"]].min() > math.log(304)
    assert "cannot spell this text exactly" in capsys.readouterr().err
