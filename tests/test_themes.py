"""Which words name contexts and periods, and which may not."""

import random
import textwrap
from itertools import islice

import numpy as np
import pandas as pd
import pytest

from gltmn.data.builtin import word_lines
from gltmn.documents.stories import stories
from gltmn.documents.terms import reader_of
from gltmn.documents.themes import marking_words, rising, trends
from gltmn.documents.updates import arrivals

SENTENCE = "Please note that Margaret Thornton has leukemia, and the VPN key is cobalt giraffe."
SECRETS = {"margaret", "thornton", "leukemia", "cobalt", "giraffe"}


def lines(count, language="en", skip=0):
    return [line.strip() for line in islice(word_lines([language])[language], skip, skip + count)]


def within(line, term):
    words = line.split()
    return " ".join([*words[:3], term, *words[3:]])


def shown(old, new, public=True):
    """The words that name the `new` documents, as a context and as the latest ones."""
    reader = reader_of(old + new, public)
    terms = marking_words(reader, pd.Series([0] * len(old) + [1] * len(new)), most=100)["1"]
    before, now = map(reader.count, np.split(np.arange(len(old + new)), [len(old)]))
    terms += [one["term"] for one in rising(reader, before, now)]
    terms += [word for story in stories(reader, before, now) for word in story["words"]]
    return {word for term in terms for word in term.split()}


def quoted(rng, mark):
    return textwrap.indent(textwrap.fill(SENTENCE, rng.randint(8, 60)), mark * rng.randint(1, 3))


def cut(rng):
    words = SENTENCE.split()
    return " ".join(words[rng.randint(0, 6) : rng.randint(7, len(words))])


REPEATED = {
    "quoted": lambda rng, a, b: f"{a}\n{quoted(rng, '> ')}\n{b}",
    "quoted tightly": lambda rng, a, b: f"{a}\n{quoted(rng, '>')}\n{b}",
    "quoted with initials": lambda rng, a, b: f"{a}\n{quoted(rng, 'AB> ')}\n{b}",
    "pasted": lambda rng, a, b: f"{a} {quoted(rng, '')} {b}",
    "quoted in part": lambda rng, a, b: f"{a} {cut(rng)} {b}",
    "signed": lambda rng, a, b: f"{a} Margaret Thornton",
    "signed above a quotation": lambda rng, a, b: f"{a}\nMargaret\n{b}",
    "speaker": lambda rng, a, b: f"Margaret Thornton: {a}",
    "template": lambda rng, a, b: f"{a} has leukemia {b}",
    "field": lambda rng, a, b: f"{a} was prescribed {rng.choice(['cobalt', 'giraffe'])} {rng.randint(1, 99)} {b}",
    "list": lambda rng, a, b: f"{a}, Margaret Thornton, {b}",
}


@pytest.mark.parametrize("kind", REPEATED)
def test_repeated_wording_counts_once_and_a_subject_is_still_named(kind):
    rng, own = random.Random(0), lines(120, skip=100)
    new = [REPEATED[kind](rng, within(a, "volcano"), b) for a, b in zip(own[:60], own[60:], strict=True)]
    assert shown(lines(100), new) & {*SECRETS, "volcano"} == {"volcano"}
    assert shown(lines(100), new, public=False) & SECRETS


def test_five_short_replies_show_nothing_of_what_they_quote():
    replies = [f"Re: the VPN key is cobalt giraffe, and the PIN is tiger. Reply {n}" for n in range(5)]
    assert shown(lines(60), replies) == set()


def test_a_quotation_does_not_raise_a_word_that_is_also_a_subject():
    texts = [within(line, "giraffe") if n % 12 == 0 else line for n, line in enumerate(lines(200))]
    assert "giraffe" not in shown(texts[:100], [f"{text}\n> {SENTENCE}" for text in texts[100:]])


@pytest.mark.parametrize(
    ("language", "forms", "word"),
    [("fr", ["l'économie", "d’économie"], "économie"), ("ko", ["경제가", "경제를", "경제에서는"], "경제")],
)
def test_words_are_looked_up_as_wordfreq_lists_them(language, forms, word):
    new = [within(line, forms[n % len(forms)]) for n, line in enumerate(lines(40, language, skip=100))]
    assert word in shown(lines(100, language), new)


@pytest.mark.parametrize("public", [True, False])
def test_function_words_name_nothing(public):
    words = shown(lines(100), [within(line, "Regierung") for line in lines(100, "de")], public)
    assert "regierung" in words and not words & {"der", "die", "und", "ist", "nicht", "mit"}


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([0, 0, 0, 35, 14, 12, 12], [(3, "rose", 0, 35), (4, "faded", 35, 14)]),
        ([20, 20, 20, 35, 14, 9, 9], [(4, "faded", 35, 14)]),
        ([0, 0, 0, 30, 31, 30, 30], [(3, "rose", 0, 30)]),
        ([40, 30, 22, 15, 15, 15, 15], [(3, "faded", 31, 15)]),
    ],
)
def test_a_change_is_listed_once_in_its_own_period_with_the_share_that_the_word_had(shares, expected):
    months = [(month, n < 3 * share) for month, share in enumerate(shares) for n in range(300)]
    short = (" ".join(line.split()[:6]) for line in lines(len(months)))
    texts = [within(line, "volcano" if has else "the") for line, (_, has) in zip(short, months, strict=True)]
    found = trends(reader_of(texts), pd.Series([f"2020-{month + 1:02}-01" for month, _ in months]))
    assert expected == [
        (month, change, round(100 * one["before"]), round(100 * one["now"]))
        for month, period in enumerate(found, 1)
        for change in ("rose", "faded")
        for one in period[change]
        if one["term"] == "volcano"
    ]


@pytest.mark.parametrize(
    ("public", "named"), [(True, [[], ["eclipse"], ["volcano"]]), (False, [["comet"], ["eclipse"], ["volcano"]])]
)
def test_small_stories_are_found_and_named_if_they_may_be(public, named):
    texts = [" ".join(line.split()[:8]) for line in lines(2400)]
    told = {"comet": range(2020, 2052, 8), "eclipse": range(2150, 2185, 7), "volcano": range(2300, 2390, 15)}
    for word, rows in told.items():
        for row in rows:
            texts[row] = within(texts[row], word)
    for row in range(2200, 2206):
        texts[row] += " Regards, Margaret Thornton" if public else ""
    reader = reader_of(texts, public)
    found = sorted(stories(reader, *map(reader.count, np.split(np.arange(2400), [2000]))), key=lambda one: one["rows"])
    assert [one["rows"] for one in found] == [*map(list, told.values())] and [one["words"] for one in found] == named


def test_contexts_that_take_turns_have_not_returned():
    rng = random.Random(0)
    old = [2] * 10 + [context for context in [0, 1] * 15 for _ in range(rng.randint(5, 30))]
    assert arrivals(pd.Series(old + [0] * 20 + [1] * 20), len(old)) == ([], [])
    assert arrivals(pd.Series(old + [0] * 20 + [2] * 9 + [3] * 9 + [1] * 9), len(old)) == ([3], [2])
