"""The program with which 0.2.0 (commit 7ee661a) made release-3.tar.xz. Never edit it.

In the archive, `finished/` and `stopped/` each hold a `reports/`. The finished runs on documents and on the table have
read only the first rows. `expected.json` has the losses of whole runs, and what the models in `saved/` gave. The
backbone is that of release-2.tar.xz. Paths in the sweep's `config.json` files were made relative.
"""

import json
import random
import shutil
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import gltmn
from gltmn.experiment import Config, run
from gltmn.extend import NetworkLearner, model, usual_network
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel


def text(letters, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(40)]
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(200))


def rows(count):
    rng = random.Random(3)
    for n in range(count):
        price, shop = rng.gauss(0, 1), rng.choice(["north", "south"])
        sold = "" if n == 30 else "yes" if (price > 0) == (n // 100 % 2 == 0) else "no"
        yield {"price": 500 if n == 50 else round(price, 3), "shop": shop, "sold": sold}


TEXTS = {"one": text("abcde", 1), "two": text("vwxyz", 2)}
DOCUMENTS = [
    {"text": TEXTS[name].splitlines()[n], "source": name, "date": f"2020-{1 + n // 28:02}-{1 + n % 28:02}"}
    for n, name in enumerate(["one"] * 25 + ["two"] * 25 + ["one"] * 15 + ["two"] * 15)
]
TABLE = pd.DataFrame(rows(300))
X = np.array([[np.sin(n), np.cos(3 * n)] for n in range(300)]).round(3)
STREAMS = {"arrays": (X, (X[:, 0] > 0).astype(int))}
FIRST_ROWS, STOPPED_AFTER = {"documents": 55, "table": 190}, 7

SIZES = {"hidden": 3, "embedding": 2, "stm": 2, "max_modules": 4, "period": 100, "device": "cpu", "reservoir": 4}
COUNTS = {"cache_size": 10, "ngram_order": 2, "ngram_entries": 10_000}
CLASSES = SIZES | COUNTS | {"corpus": TEXTS, "lam": 600, "fragments": 4}
COLUMNS = {"corpus": DOCUMENTS, "label_field": "source", "time_field": "date"}
ON_EXAMPLES = "last-label,network,replay,der,ewc,gltmn,gltmn-recall,sgd"
RUNS = {
    "classes": Config(**CLASSES, models="gltmn+cache,poe,replay,gltmn-recall,gltmn-hybrid,sgd"),
    "documents": Config(**SIZES, **COUNTS, **COLUMNS, models="gltmn-recall,gltmn-hybrid"),
    "table": Config(**SIZES, corpus=TABLE, target_field="sold", models=ON_EXAMPLES),
    "arrays": Config(**SIZES, models="last-label,network,gltmn"),
    "digits": Config(**SIZES, corpus="digits", lam=60, fragments=5, models="replay,independent,gltmn-recall"),
    "backbone": Config(
        **COLUMNS, **COUNTS, models="independent,gltmn-hybrid", backbone="backbone", steps=8, lookback=20, rank=1
    ),
}
SWEEP = Config(**CLASSES, models="lstm"), "lr=0.01,0.1"
SAVED = [("classes", "gltmn+cache"), ("documents", "gltmn-hybrid"), ("table", "gltmn")]


@model("sgd", momentum=0.5)
def sgd(spec, momentum):
    network = usual_network(spec)
    return NetworkLearner(network, torch.optim.SGD(network.parameters(), 10 * spec.lr, momentum))


def go(name, config=None, **options):
    return run(config or RUNS[name], stream=STREAMS.get(name), report=False, **options)


def use(trained):
    """What a saved model gives."""
    if trained.config.level != "class":
        return trained.score(TEXTS["one"][:300])
    return trained.learner.predict(torch.ones(2, 1, 38))[0, 0, 0].item()


def keep_learning(live):
    for x in torch.tensor(X, dtype=torch.float).split(20):
        log_p = live.predict(x)
        live.learn(x[:, 0] > 0)
    return log_p[:, 0].tolist()


def main():
    from gltmn.experiment import Plan
    from gltmn.runs.identity import with_own_stream

    whole = {name: go(name) for name in RUNS}
    expected = {
        "folders": {name: one.path.name for name, one in whole.items()},
        "losses": {name: {k: list(m.log["loss"]) for k, m in one.models.items()} for name, one in whole.items()},
        "saved": {},
    }
    for name, label in SAVED:
        saved = TrainedModel(whole[name][label].path).save(Path("saved", f"{name}-{label}"))
        expected["saved"][saved.name] = use(TrainedModel(saved))
    keep_learning(live := gltmn.GLTMN(lambda: torch.nn.Linear(2, 2), stm=2, max_modules=4, period=200))
    torch.save(live, "saved/live.pt")
    expected["live"] = keep_learning(live)
    shutil.rmtree("reports")

    for name, config in RUNS.items():
        config, stream = with_own_stream(config, STREAMS[name]) if name in STREAMS else (config, None)
        with (plan := Plan(config, stream=stream)).locked():
            for label in plan.models:
                with closing(plan.steps(label)) as steps:
                    list(islice(steps, STOPPED_AFTER))
    shutil.move("reports", "stopped/reports")

    for name, count in FIRST_ROWS.items():
        go(name, replace(RUNS[name], corpus=RUNS[name].corpus[:count]))
    expected["folders"]["sweep"] = sweep(*SWEEP, seeds=0, workers=1, report=False).path.name
    for path in Path("reports").rglob("config.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.move("reports", "finished/reports")
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
