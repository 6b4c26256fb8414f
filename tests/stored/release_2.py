"""The program with which release 2 (commit 9f70668) made release-2.tar.xz. Never edit it.

In the archive, `finished/` and `stopped/` each hold a `reports/`. The finished runs of documents have read only the
first of them. `expected.json` has the losses of whole runs, and the scores of the models in `saved/`. `backbone/` is a
tiny GPT-2 with random weights. Paths in the sweep's `config.json` files were made relative, and five large models were
left out.
"""

import json
import random
import shutil
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from gltmn.experiment import Config, Plan, run
from gltmn.extend import LSTM, NetworkLearner, memory_policy, model
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel


def text(letters, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(40)]
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(200))


TEXTS = {"one": text("abcde", 1), "two": text("vwxyz", 2)}
DOCUMENTS = [
    {"text": TEXTS[name].splitlines()[n], "source": name, "date": f"2020-{1 + n // 28:02}-{1 + n % 28:02}"}
    for n, name in enumerate(["one"] * 25 + ["two"] * 25 + ["one"] * 15 + ["two"] * 15)
]
FIRST_DOCUMENTS, STOPPED_AFTER = 55, 7

SIZES = {"hidden": 3, "embedding": 2, "large_hidden": 5, "stm": 2, "max_modules": 4, "period": 600, "device": "cpu"}
SIZES |= {"cache_size": 10, "ngram_order": 2, "ngram_entries": 10_000, "reservoir": 4}
CLASSES = SIZES | {"corpus": TEXTS, "lam": 600, "fragments": 6}
COLUMNS = {"corpus": DOCUMENTS, "label_field": "source", "time_field": "date"}
MODELS = "gltmn,gltmn+cache,plastic,poe,lstm,independent,ngram,replay,gltmn-recall,gltmn-hybrid,ewc,der,moe,sgd"
RUNS = {
    "classes": Config(**CLASSES, models=f"{MODELS},lstm-large,independent-large,gltmn-recall+cache"),
    "documents": Config(**SIZES, **COLUMNS, models=f"{MODELS},gltmn-recall+cache"),
    "policy": Config(**CLASSES, models="gltmn", policy="oldest", probe_every=1200, probe_tokens=100),
    "backbone": Config(
        **COLUMNS,
        models="frozen,lora,gltmn,independent,gltmn-recall,gltmn-hybrid,lora+cache",
        backbone="backbone",
        steps=8,
        lookback=20,
        rank=1,
        **{name: SIZES[name] for name in ("hidden", "period", "device", "cache_size", "ngram_entries")},
    ),
}
SWEEP = Config(**CLASSES, models="gltmn,sgd", policy="oldest"), "lr=0.01,0.1"
SAVED = [("classes", "gltmn+cache"), ("classes", "sgd"), ("documents", "gltmn-hybrid"), ("backbone", "lora")]


@model("sgd", momentum=0.5)
def sgd(spec, momentum):
    network = LSTM(spec)
    return NetworkLearner(network, torch.optim.SGD(network.parameters(), 10 * spec.lr, momentum))


@memory_policy("oldest")
def oldest(shelves):
    return shelves.stm[0], (shelves.ltm or shelves.stm)[0]


def early(config):
    return replace(config, corpus=DOCUMENTS[:FIRST_DOCUMENTS]) if config.label_field else config


def main():
    whole = {name: run(config, report=False) for name, config in RUNS.items()}
    expected = {
        "folders": {name: one.path.name for name, one in whole.items()},
        "losses": {
            name: {label: list(m.log["loss"]) for label, m in one.models.items()} for name, one in whole.items()
        },
        "scores": {},
    }
    for name, label in SAVED:
        saved = TrainedModel(whole[name][label].path).save(Path("saved", f"{name}-{label}"))
        expected["scores"][saved.name] = TrainedModel(saved).score(TEXTS["one"][:300])
    shutil.rmtree("reports")

    for plan in map(Plan, RUNS.values()):
        with plan.claim():
            for label in plan.models:
                with closing(plan.steps(label)) as steps:
                    list(islice(steps, STOPPED_AFTER))
    shutil.move("reports", "stopped/reports")

    for config in RUNS.values():
        run(early(config), report=False)
    expected["folders"]["sweep"] = sweep(*SWEEP, seeds=0, workers=1, report=False).path.name
    for path in Path("reports").rglob("config.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.move("reports", "finished/reports")
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
