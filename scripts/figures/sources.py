"""The public text that the benchmarks are made of, as lines. Each repository is read at a fixed commit."""

import csv
import html
import io
import json
import re
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path
from random import Random

import requests

from gltmn.runs.folder import replacing

GITHUB = "https://raw.githubusercontent.com"
WMT = "Helsinki-NLP/OPUS-MT-testsets/ac0f19c0be3cb4e0d9450fcb2d7a9847c4bdd180/testsets"
NLTK = "nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora"
WIKITEXT = "DRAGNLabs/LLMHumanModeling/a76c47739e890a857b138b0adc5ca47a10c4c18f/data"  # a copy of WikiText-2, raw
LOGHUB = "logpai/loghub/dd61d0952749ee7963bde24220d1be5ede023033"
AG_NEWS = "mhjabreel/CharCnn_Keras/555590db4219b1243abb1918effd6a7425a2d75f/data/ag_news_csv"
CLINC = "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data"

LANGUAGES = {
    "cs": "ces-eng/{}.ces",
    "de": "deu-eng/{}.deu",
    "en": "fra-eng/{}.eng",
    "es": "spa-eng/{}.spa",
    "fr": "fra-eng/{}.fra",
}
DOMAINS = ("books", "europarl", "news", "wiki")
SUBJECTS = ("world", "sports", "business", "science")
NOVELS = (
    "austen-persuasion", "chesterton-thursday", "austen-emma", "chesterton-brown", "melville-moby_dick",
    "austen-sense", "chesterton-ball",
)  # fmt: skip

# Some files have the punctuation of Windows-1252 as control characters.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}
_PLAIN = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "–": "-", "—": " - ", "_": ""})
_TOKEN = re.compile(r"'(?:s|t|ll|ve|re|d|m)\b|\d+(?:[.,]\d+)+|\w+(?:-\w+)*|\S")


def clean(line: str) -> str:
    """`line` in NFC, with no HTML entities, control characters or runs of white space."""
    line = unicodedata.normalize("NFC", html.unescape(line.translate(_WINDOWS)))
    return " ".join("".join(one for one in line if one.isspace() or unicodedata.category(one)[0] != "C").split())


def tokenised(line: str) -> str:
    """`line` with a space between its tokens. All domains get the same, so that punctuation gives none away."""
    return " ".join(_TOKEN.findall(clean(line).translate(_PLAIN).replace("--", " - ")))


def sentences(paragraph: str) -> list[str]:
    """Split where a capital follows a full stop, unless that ends an initial, a title or a word of two letters."""
    return re.split(r'(?<=[a-z0-9)][a-z0-9 ][a-z0-9)] [.?!]) (?=[A-Z]|" [A-Z])', tokenised(paragraph))


def _test_sets(last_year: int) -> list[str]:
    return ["news-test2008", "newssyscomb2009", *(f"newstest{year}" for year in range(2009, last_year + 1))]


@dataclass(frozen=True)
class Sources:
    """Reads from `host`, and keeps what it downloads in `folder`."""

    folder: Path
    host: str = GITHUB

    def _file(self, address: str) -> Path:
        if not (file := self.folder / address).exists():
            reply = requests.get(f"{self.host}/{address}", timeout=60)
            reply.raise_for_status()
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as unfinished:
                unfinished.write_bytes(reply.content)
        return file

    def _lines(self, address: str) -> list[str]:
        return self._file(address).read_bytes().decode().removesuffix("\n").split("\n")

    def language(self, code: str) -> list[str]:
        """News. The sets up to 2013 are translations of one another, so each language starts at another fifth."""
        pattern, number = f"{WMT}/{LANGUAGES[code]}", list(LANGUAGES).index(code)
        parallel = [line for name in _test_sets(2013) for line in self._lines(pattern.format(name))]
        size = -(-len(parallel) // 5)
        fifths = [parallel[start : start + size] for start in range(0, len(parallel), size)]
        parts = fifths[number:] + fifths[:number]
        if code != "es":
            parts.append(self._lines(pattern.format("newstest2014")))
        random = Random(number)
        for part in parts:
            random.shuffle(part)
        return [clean(line) for part in parts for line in part]

    def domain(self, name: str) -> list[str]:
        """Tokenised sentences of one kind of English, in their documents' order."""
        readers = {"books": self._books, "europarl": self._europarl, "news": self._news, "wiki": self._wiki}
        return [line for line in readers[name]() if line]

    def _books(self) -> list[str]:
        archive = zipfile.Path(self._file(f"{NLTK}/gutenberg.zip"), "gutenberg/")
        texts = [(archive / f"{name}.txt").read_text("latin-1") for name in NOVELS]
        paragraphs = [paragraph for text in texts for paragraph in re.split(r"\n\s*\n", text)[1:]]
        return [line for one in paragraphs if not re.match(r"\s*chapter\b", one, re.I) for line in sentences(one)]

    def _europarl(self) -> list[str]:
        days = zipfile.Path(self._file(f"{NLTK}/europarl_raw.zip"), "europarl_raw/english/").iterdir()
        text = "\n".join(day.read_text("utf-8") for day in sorted(days, key=str))
        return [tokenised(line) for line in text.replace(" ' s ", " 's ").split("\n")]

    def _news(self) -> list[str]:
        return [tokenised(line) for name in _test_sets(2018) for line in self._lines(f"{WMT}/deu-eng/{name}.eng")]

    def _wiki(self) -> list[str]:
        lines = [line for part in ("valid", "test") for line in self._lines(f"{WIKITEXT}/wiki.{part}.raw")]
        paragraphs = [re.sub(" @(.)@ ", r"\1", line) for line in lines if not line.startswith(" =")]
        return [line for paragraph in paragraphs for line in sentences(paragraph)]

    def log(self, system: str) -> list[str]:
        return [line.strip() for line in self._lines(f"{LOGHUB}/{system}/{system}_2k.log")]

    def _articles(self, subject: str) -> list[list[str]]:
        rows = csv.reader(io.StringIO(self._file(f"{AG_NEWS}/test.csv").read_text("utf-8")))
        return [parts for number, *parts in rows if SUBJECTS[int(number) - 1] == subject]

    def subject(self, name: str) -> list[str]:
        """The headline and first lines of each article."""
        return [" ".join(". ".join(parts).replace("\\", " ").split()) for parts in self._articles(name)]

    def headlines(self, subject: str) -> list[str]:
        return [" ".join(title.replace("\\", " ").split()) for title, _ in self._articles(subject)]

    def queries(self, domain: str) -> list[str]:
        """What people ask an assistant, shuffled, because the file is sorted by intent."""
        intents = json.loads(self._file(f"{CLINC}/domains.json").read_bytes())[domain]
        rows = json.loads(self._file(f"{CLINC}/data_full.json").read_bytes())["train"]
        lines = [text for text, intent in rows if intent in intents]
        Random(0).shuffle(lines)
        return lines
